"""The largest runs of nodes that an accelerator can take, with the rest left to a fallback."""

from collections.abc import Collection

from partitioner.graph.graph import Graph


def largest_segments(
    graph: Graph, unsupported: Collection[str], minimum_size: int
) -> list[tuple[list[str], bool]]:
    """Stages in order, each with whether it is the accelerator's.

    The two sides take turns at everything that they can reach, so no segment waits on itself
    through the other side, and none could be longer. The accelerator has the even turns.
    """
    left_behind = set(unsupported)
    while True:
        turn: dict[str, int] = {}
        for node in graph.operations:
            earliest = max((turn.get(parent, 0) for parent in graph.parents(node)), default=0)
            is_right_side = (earliest % 2 == 1) == (node.id in left_behind)
            turn[node.id] = earliest if is_right_side else earliest + 1
        segments: dict[int, list[str]] = {}
        for node_id, number in turn.items():
            segments.setdefault(number, []).append(node_id)
        small = [n for n, nodes in segments.items() if n % 2 == 0 and len(nodes) < minimum_size]
        if not small:
            return [(segments[number], number % 2 == 0) for number in sorted(segments)]
        left_behind.update(segments[min(small)])
