"""Tells the tensors that carry a sample's values from masks, sizes and tables of positions."""

import re
from typing import TYPE_CHECKING

from partitioner.graph.holders import TAKES_SIZE

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph, Port


def value_tensors(graph: "Graph") -> frozenset[str]:
    """Those that depend on more than the inputs' masks and sizes. A decoder has only tokens."""
    ports = [port for port in graph.inputs if not _is_mask(graph, port)] or graph.inputs
    found = {graph.decoder.tokens} if graph.decoder else {port.tensor for port in ports}
    for node in graph.operations:
        is_computed = node.op not in TAKES_SIZE and not found.isdisjoint(node.reads)
        if is_computed or node.attrs.get("random"):
            found.update(tensor.id for tensor in node.outputs if tensor.kind == "value")
    return frozenset(found)


def _is_mask(graph: "Graph", port: "Port") -> bool:
    """One with more axes may be a picture, as in inpainting."""
    is_named = bool(re.search("mask(?!ed)", port.name.lower()))
    return is_named and len(graph.tensors[port.tensor].shape or ()) <= 2
