"""A language model's figures for any step of generation, scaled from those of its example."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from partitioner.graph.columns import Floats

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph, Node, Tensor

_VIEWS = ("Reshape", "Unsqueeze", "Squeeze", "Flatten", "Identity")
# A figure is so much for each conversation, times its new tokens, its length, both or neither.
_FIXED, _BY_TOKENS, _BY_LENGTH, _BY_BOTH = range(4)
_LAST_ONLY = 4


@dataclass(frozen=True)
class StepSize:
    """`rows` conversations take `new` tokens each, and then have `length`."""

    rows: float
    new: float
    length: float

    @property
    def factors(self) -> Floats:
        return np.array([self.rows * n for n in (1, self.new, self.length, self.new * self.length)])


def multiplies(node: "Node") -> bool:
    return any(word in node.op for word in ("MatMul", "Gemm", "Einsum"))


class Steps:
    """Each array has a row for each of `Graph.operations`, to multiply by a step's `factors`.

    `passed` is the same for the tensors that go from a node `first` to a `last` reader.
    """

    def __init__(self, graph: "Graph") -> None:
        assert graph.decoder is not None
        self._graph, nodes, rows = graph, graph.operations, graph.columns.rows
        new = max(1, graph.tensors[graph.decoder.tokens].elements)
        cache = next(state for state in graph.state if state.axis is not None)
        past = (graph.tensors[cache.input].example or ())[cache.axis or 0]
        self.example = StepSize(1, new, past + new)
        self._kinds = self._classify(graph.decoder.logits)

        self.flops, self.touched, self.caches = np.zeros((3, len(nodes), 4))
        self.is_head = np.zeros(len(nodes), bool)
        for row, node in enumerate(nodes):
            kinds = [self._kinds[tensor.id] for tensor in node.outputs] or [_FIXED]
            self.is_head[row] = kinds[0] == _LAST_ONLY
            read = max((self._kinds[key] & _BY_LENGTH for key in node.reads), default=_FIXED)
            self.flops[row] = self._scaled(node.flops, kinds[0] | read)
            if node.op not in _VIEWS:
                self.touched[row] = sum(map(self._bytes, node.outputs))
        for state in graph.state:
            (row,) = rows([graph.producers[state.output].id])
            self.caches[row] += self._bytes(graph.tensors[state.output])

        readers = graph.consumers
        made = [(row, tensor) for row, node in enumerate(nodes) for tensor in node.outputs]
        made = [(row, tensor) for row, tensor in made if tensor.id not in graph.state_tensors]
        self.passed_ids = [tensor.id for _, tensor in made]
        self.passed = np.array([self._bytes(tensor) for _, tensor in made]).reshape(-1, 4)
        self.first = np.array([row for row, _ in made], int)
        pairs = [
            (number, row)
            for number, key in enumerate(self.passed_ids)
            for row in rows([reader.id for reader in readers[key]]).tolist()
        ]
        # One (passed tensor, node) for each read.
        self.reads = np.array(pairs, int).reshape(-1, 2)
        in_order = np.arange(len(nodes))
        self.live = _covering(self.first, self.last(in_order) + 1, self.passed, len(nodes))

    def last(self, part_of: np.ndarray) -> np.ndarray:
        """For each passed tensor, the last of the parts that make or read it."""
        last: np.ndarray = part_of[self.first]
        np.maximum.at(last, self.reads[:, 0], part_of[self.reads[:, 1]])
        return last

    def crossing(self, part_of: np.ndarray, sizes: Floats) -> Floats:
        """What passes before each part, and after the last. `sizes` follow `passed`."""
        starts, ends = part_of[self.first] + 1, self.last(part_of) + 1
        return _covering(starts, ends, sizes, part_of.max() + 2)

    def _classify(self, logits: str) -> dict[str, int]:
        graph = self._graph
        kinds = dict.fromkeys(graph.tensors, _BY_TOKENS)
        ends = [(key, state.axis) for state in graph.state for key in (state.input, state.output)]
        held = {key: _FIXED if axis is None else _BY_LENGTH for key, axis in ends}
        keys = {key for key, kind in held.items() if kind == _BY_LENGTH}
        for node in graph.nodes:
            # A cache stays one while it is only repeated, turned or scaled.
            is_cache = not multiplies(node) and not keys.isdisjoint(node.reads)
            for tensor in node.outputs:
                spans = self._spans_length(tensor)
                if "int" in tensor.dtype:
                    kinds[tensor.id] = _BY_LENGTH if any(spans) else _FIXED
                elif is_cache and len(spans) > 3 and any(spans):
                    kinds[tensor.id] = _BY_LENGTH
                    keys.add(tensor.id)
                elif len(spans) > 3 and spans[-1]:  # scores, and masks for them
                    kinds[tensor.id] = _BY_BOTH
        # The head scores only the last position.
        scores, words = graph.tensors[logits], (graph.tensors[logits].example or ())[-1:]
        while (scores.example or ())[-1:] == words and (node := graph.producers[scores.id]).reads:
            kinds[scores.id] = _LAST_ONLY
            scores = graph.tensors[node.reads[0]]
        return kinds | held

    def _spans_length(self, tensor: "Tensor") -> list[bool]:
        """For each axis."""
        example = tensor.example or ()
        declared = tensor.shape or (None,) * len(example)
        return [
            pair == (self.example.length, None) for pair in zip(example, declared, strict=False)
        ]

    def _scaled(self, figure: float, kind: int) -> Floats:
        scaled = np.zeros(4)
        if kind & _LAST_ONLY:
            scaled[_FIXED] = figure / self.example.new
        else:
            scaled[kind] = figure / self.example.factors[kind]
        return scaled

    def _bytes(self, tensor: "Tensor") -> Floats:
        return self._scaled(tensor.nbytes, self._kinds[tensor.id])


def _covering(starts: np.ndarray, ends: np.ndarray, sizes: Floats, count: int) -> Floats:
    """For each place, the sum of the sizes whose range holds it."""
    changes = np.zeros((count + 1, *sizes.shape[1:]))
    np.add.at(changes, starts, sizes)
    np.subtract.at(changes, ends, sizes)
    sums: Floats = np.maximum(changes.cumsum(axis=0)[:count], 0)
    return sums
