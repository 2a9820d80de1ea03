"""Stages from split markers: the pieces left when the marked edges are removed."""

from collections import deque
from graphlib import CycleError, TopologicalSorter

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph, Marker


def marked_groups(graph: Graph) -> list[list[str]]:
    markers = [marker for marker in graph.markers if not graph.by_id[marker.source].is_input]
    if not markers:
        return [[node.id for node in graph.operations]]
    neighbours = _unmarked_neighbours(graph, markers)
    piece_of: dict[str, int] = {}
    pieces: list[list[str]] = []
    for node in graph.operations:
        if node.id not in piece_of:
            members = list(_explore(neighbours, node.id))
            piece_of.update(dict.fromkeys(members, len(pieces)))
            pieces.append(members)
    sorter = TopologicalSorter[int](dict.fromkeys(range(len(pieces)), ()))
    for marker in markers:
        if piece_of[marker.source] == piece_of[marker.sink]:
            raise _bypassed(marker, neighbours)
        sorter.add(piece_of[marker.sink], piece_of[marker.source])
    try:
        return [pieces[index] for index in sorter.static_order()]
    except CycleError as error:
        loop = " → ".join(f"the piece with '{pieces[index][0]}'" for index in error.args[1])
        raise StagecutError(
            "invalid_markers",
            f"The split markers leave pieces that wait for each other: {loop}. "
            "Add a marker so that data only flows forward.",
        ) from None


def _unmarked_neighbours(graph: Graph, markers: list[Marker]) -> dict[str, list[str]]:
    """Inputs and masks go straight to whoever reads them, so they join nothing."""
    marked = {(marker.source, marker.sink) for marker in markers if not marker.bypassed}
    neighbours: dict[str, list[str]] = {node.id: [] for node in graph.operations}
    for node in graph.operations:
        for tensor in node.reads:
            parent = graph.producers[tensor]
            joins = not parent.is_input and graph.tensors[tensor].kind == "value"
            if joins and (parent.id, node.id) not in marked:
                neighbours[parent.id].append(node.id)
                neighbours[node.id].append(parent.id)
    return neighbours


def _explore(neighbours: dict[str, list[str]], start: str) -> dict[str, str]:
    """Every node connected to `start`, with the node it was first reached from."""
    reached_from = {start: start}
    queue = deque([start])
    while queue:
        current = queue.popleft()
        for neighbour in neighbours[current]:
            if neighbour not in reached_from:
                reached_from[neighbour] = current
                queue.append(neighbour)
    return reached_from


def _bypassed(marker: Marker, neighbours: dict[str, list[str]]) -> StagecutError:
    reached_from = _explore(neighbours, marker.sink)
    path = [marker.source]
    while path[-1] != marker.sink:
        path.append(reached_from[path[-1]])
    return StagecutError(
        "invalid_markers",
        f"The marker '{marker.name}' splits nothing, because its two ends are also joined by the "
        f"unmarked path {' - '.join(path)}. Put a marker on that path too.",
        {"nodes": path},
    )
