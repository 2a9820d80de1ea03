"""The largest runs of nodes that an accelerator can take, with the rest left to a fallback."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.graph.graph import Graph

if TYPE_CHECKING:
    import networkx
else:
    networkx = Deferred("networkx")


def largest_segments(
    graph: Graph, unsupported: Collection[str], minimum_size: int
) -> list[tuple[list[str], bool]]:
    """Stages in order, each with whether it is the accelerator's.

    The two sides take turns at everything that they can reach, so no segment waits on itself
    through the other side, and none could be longer. The accelerator has the even turns.
    """
    left_behind, units = set(unsupported), _units(graph)
    while True:
        turn: dict[str, int] = {}
        for unit in units:
            parents = (parent for key in unit for parent in graph.parents(graph.by_id[key]))
            earliest = max((turn.get(parent, 0) for parent in parents), default=0)
            is_right_side = (earliest % 2 == 0) == left_behind.isdisjoint(unit)
            turn |= dict.fromkeys(unit, earliest if is_right_side else earliest + 1)
        segments: dict[int, list[str]] = {}
        for node_id, number in turn.items():
            segments.setdefault(number, []).append(node_id)
        small = [n for n, nodes in segments.items() if n % 2 == 0 and len(nodes) < minimum_size]
        if not small:
            return [(segments[number], number % 2 == 0) for number in sorted(segments)]
        left_behind.update(segments[min(small)])


def _units(graph: Graph) -> list[list[str]]:
    """The nodes in order: each on its own, but those of a state together."""
    ids = graph.columns.ids
    if not graph.state:
        return [[key] for key in ids]
    joined = networkx.DiGraph(graph.columns.edges.tolist())
    joined.add_nodes_from(range(len(ids)))
    for group in graph.state_groups:
        networkx.add_cycle(joined, graph.columns.rows(group).tolist())
    condensed = networkx.condensation(joined)
    members = (condensed.nodes[unit]["members"] for unit in networkx.topological_sort(condensed))
    return [ids[sorted(rows)].tolist() for rows in members]
