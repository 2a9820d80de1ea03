"""From the operators that a runtime ran, by their names, to the nodes of the model's graph."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.graph.graph import EXPORTED_AS, Graph, Node
from partitioner.graph.naming import keras_name

# With less of the time under known names, the shares are not to be trusted.
_LEAST_NAMED = 0.8
# What ONNX Runtime and TensorFlow append to a name.
_ENDINGS = re.compile(r"(_kernel_time|_nchwc|_token_\d+|_quant|:\d+)+$")
# Keras enters a layer's name scope twice, and TensorFlow numbers the second.
_SCOPE_NUMBER = re.compile(r"_\d+$")


class Operator(NamedTuple):
    """A fused one has several names."""

    names: Sequence[str]
    seconds: float


def as_operators(graph: Graph, seconds: Floats) -> list[Operator]:
    """The nodes of a converted file, whose names still tell where they came from."""
    return [*map(Operator, map(_names_of, graph.operations), seconds.tolist())]


def _names_of(node: Node) -> list[str]:
    exported = [node.attrs[EXPORTED_AS]] if EXPORTED_AS in node.attrs else []
    return [*exported, node.id, *(tensor.id for tensor in node.outputs)]


def are_named(graph: Graph, operators: Sequence[Operator]) -> bool:
    """Whether enough of their time can be traced to the graph's nodes."""
    seconds = np.array([operator.seconds for operator in operators])
    is_named = np.array([*map(bool, _named_rows(graph, operators))], bool)
    return bool(seconds[is_named].sum() > _LEAST_NAMED * seconds.sum())


def attribute(graph: Graph, operators: Sequence[Operator], expected: Floats) -> Floats:
    """Each node's seconds, from `operators` in the order in which they ran.

    One whose name says nothing counts with the one before it. A node without an operator was fused
    into a later one, and shares its time as `expected`.
    """
    named = _named_rows(graph, operators)
    group = _fused_into(graph, set().union(*named))
    group_expected = np.bincount(group, expected, len(group))
    times, rows = np.zeros(len(group)), sorted(next(filter(None, named)))
    for own, (_, spent) in zip(named, operators, strict=True):
        rows = sorted(own) or rows
        times[rows] += spent * group_expected[rows] / group_expected[rows].sum()
    shared: Floats = times[group] * expected / group_expected[group]
    return shared


def _named_rows(graph: Graph, operators: Sequence[Operator]) -> list[set[int]]:
    """Of the two ways to read a Keras model's names, that which finds more of its nodes."""
    known = _rows_by_name(graph)
    readings = (
        [_rows_of(operator, known, is_numbered) for operator in operators]
        for is_numbered in ((False, True) if graph.format == "keras" else (False,))
    )
    return max(readings, key=lambda reading: len(set().union(*reading)))


def _rows_by_name(graph: Graph) -> dict[str, set[int]]:
    """The calls of a shared layer cannot be told apart, so its name stands for all of them."""
    calls = defaultdict(set)
    for row, node in enumerate(graph.operations):
        calls[(node.op, node.weights) if node.weights and graph.format == "keras" else row].add(row)
    known: dict[str, set[int]] = {}
    for rows in calls.values():
        for node in (graph.operations[row] for row in rows):
            names = [keras_name(node.id)] if graph.format == "keras" else _names_of(node)
            for name in names:
                known.setdefault(_ENDINGS.sub("", name).strip("/"), rows)
    return known


def _rows_of(operator: Operator, known: dict[str, set[int]], is_numbered: bool) -> set[int]:
    rows: set[int] = set()
    for name in operator.names:
        found = (known[path] for path in _paths_in(name, is_numbered) if path in known)
        rows |= next(found, set())
    return rows


def _paths_in(name: str, is_numbered: bool) -> Iterator[str]:
    """The longest first. Converters put scopes before a name, and fusions their own after it."""
    # After a semicolon, LiteRT's converter lists constants too, which other layers may share.
    parts = _ENDINGS.sub("", name.split(";")[0]).strip("/").split("/")
    if is_numbered:
        parts = [_SCOPE_NUMBER.sub("", part) for part in parts]
    for length in range(len(parts), 0, -1):
        for start in range(len(parts) - length + 1):
            yield "/".join(parts[start : start + length])


def _fused_into(graph: Graph, timed: set[int]) -> np.ndarray:
    """For each row, the timed one whose operator did its work."""
    count = len(graph.operations)
    first_reader = np.full(count, count)
    np.minimum.at(first_reader, *graph.columns.edges.T)
    group = np.full(count + 1, -1)
    for row in reversed(range(count)):
        group[row] = row if row in timed else group[first_reader[row]]
    # What no timed node reads was fused into the one before it.
    last = min(timed)
    for row in range(count):
        last = row if row in timed else last
        group[row] = last if group[row] < 0 else group[row]
    return group[:count]
