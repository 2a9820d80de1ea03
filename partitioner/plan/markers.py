"""Stages from split markers: the pieces left when the marked edges are removed."""

from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph, Marker

if TYPE_CHECKING:
    import networkx
else:
    networkx = Deferred("networkx")


def marked_groups(graph: Graph) -> list[list[str]]:
    markers = [marker for marker in graph.markers if not graph.by_id[marker.source].is_input]
    if not markers:
        return [[node.id for node in graph.operations]]
    joined = _without_markers(graph, markers)
    position = {node: index for index, node in enumerate(joined)}
    pieces = [
        sorted(piece, key=position.__getitem__) for piece in networkx.connected_components(joined)
    ]
    piece_of = {node: index for index, piece in enumerate(pieces) for node in piece}
    sorter = TopologicalSorter[int](dict.fromkeys(range(len(pieces)), ()))
    for marker in markers:
        if piece_of[marker.source] == piece_of[marker.sink]:
            raise _bypassed(marker, joined)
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


def _without_markers(graph: Graph, markers: list[Marker]) -> networkx.Graph:
    """Inputs and masks go straight to whoever reads them, so they join nothing."""
    marked = {(marker.source, marker.sink) for marker in markers if not marker.bypassed}
    joined = networkx.empty_graph([node.id for node in graph.operations])
    for node in graph.operations:
        for tensor in node.reads:
            parent = graph.producers[tensor]
            joins = not parent.is_input and graph.tensors[tensor].kind == "value"
            if joins and (parent.id, node.id) not in marked:
                joined.add_edge(parent.id, node.id)
    return joined


def _bypassed(marker: Marker, joined: networkx.Graph) -> StagecutError:
    path = networkx.single_source_shortest_path(joined, marker.sink)[marker.source][::-1]
    return StagecutError(
        "invalid_markers",
        f"The marker '{marker.name}' splits nothing, because its two ends are also joined by the "
        f"unmarked path {' - '.join(path)}. Put a marker on that path too.",
        {"nodes": path},
    )
