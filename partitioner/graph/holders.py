"""The nodes that hold a state between them, which no cut parts."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from partitioner.graph.naming import cache_words

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph, Node, State

TAKES_SIZE = ("Shape", "Size")
_ATTENDS = ("MatMul", "Attention", "Einsum", "Gemm")
# Between a cache and its attention, an exporter only repeats its heads, turns it and scales it.
_MOST_STEPS_TO_ATTENTION = 12
_HALVES = {"key", "keys", "k", "value", "values", "v"}


def state_groups(graph: "Graph") -> list[list[str]]:
    """Each group's ids, in the graph's order. No two groups share a node."""
    by_layer: dict[object, set[str]] = {}
    for state in graph.state:
        words = cache_words(state.input)
        is_half = state.axis is not None and not _HALVES.isdisjoint(words)
        layer = tuple(word for word in words if word not in _HALVES) if is_half else state
        by_layer.setdefault(layer, set()).update(_holders(graph, state))
    place = {node.id: index for index, node in enumerate(graph.nodes)}
    groups: list[set[str]] = []
    for group in by_layer.values():
        group = _with_between(graph, group, place)
        while shared := [other for other in groups if not other.isdisjoint(group)]:
            groups = [other for other in groups if other not in shared]
            group = _with_between(graph, group.union(*shared), place)
        groups.append(group)
    ordered = [sorted(group, key=place.__getitem__) for group in groups]
    return sorted(ordered, key=lambda group: place[group[0]])


def _holders(graph: "Graph", state: "State") -> set[str]:
    # In a decoder, any stage can be told how long a cache is.
    readers = [
        node
        for node in graph.consumers[state.input]
        if not (graph.decoder and node.op in TAKES_SIZE)
    ]
    found = [*readers, graph.producers[state.output], *graph.consumers[state.output]]
    if state.axis is not None:
        found += _up_to_attention(graph, readers)
    return {node.id for node in found}


def _up_to_attention(graph: "Graph", start: Iterable["Node"]) -> list["Node"]:
    """Only those paths count that reach one."""

    def follow(node: "Node", steps: int) -> list["Node"]:
        if any(word in node.op for word in _ATTENDS):
            return [node]
        if node.op in TAKES_SIZE or not steps or node.id in seen:
            return []
        seen.add(node.id)
        readers = (reader for tensor in node.outputs for reader in graph.consumers[tensor.id])
        return [found for reader in readers for found in follow(reader, steps - 1)]

    seen: set[str] = set()
    return [found for node in start for found in follow(node, _MOST_STEPS_TO_ATTENTION)]


def _with_between(graph: "Graph", group: set[str], place: dict[str, int]) -> set[str]:
    places = [place[key] for key in group]
    span = graph.nodes[min(places) : max(places) + 1]
    below, above = set(group), set(group)
    for node in span:
        if not below.isdisjoint(graph.parents(node)):
            below.add(node.id)
    for node in reversed(span):
        if node.id in above:
            above.update(graph.parents(node))
    return below & above
