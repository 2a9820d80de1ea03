"""A graph's figures as arrays, so that the sums over a large graph can follow a drag."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]

_NO_ROW = -1


class Columns:
    """Each array has a row for each of `Graph.operations`, unless it says otherwise."""

    def __init__(self, graph: "Graph") -> None:
        nodes = graph.operations
        self.ids = np.array([node.id for node in nodes], object)
        # Floats, as a file may state sizes that no machine integer holds.
        self.flops: Floats = np.array([node.flops for node in nodes], float)
        self.weight_bytes: Floats = np.array([node.weight_bytes for node in nodes], float)
        self.output_bytes: Floats = np.array([node.output_bytes for node in nodes], float)
        self.read_bytes: Floats = np.array(
            [sum(graph.tensors[key].nbytes for key in node.reads) for node in nodes], float
        )
        self.has_weights = np.array([bool(node.weights) for node in nodes], bool)

        # These two follow `Graph.nodes`.
        self.all_ids = np.array([node.id for node in graph.nodes], object)
        self.is_input = np.array([node.is_input for node in graph.nodes], bool)

        self._row = dict.fromkeys(graph.by_id, _NO_ROW) | {n.id: r for r, n in enumerate(nodes)}
        pairs = (
            (self._row[parent], row)
            for row, node in enumerate(nodes)
            for parent in graph.parents(node)
        )
        # One (parent, child) for each edge between operations.
        self.edges = np.array([pair for pair in pairs if pair[0] != _NO_ROW], int).reshape(-1, 2)

    def rows(self, node_ids: Sequence[str]) -> Rows:
        """Model inputs are left out, and an unknown id is a KeyError."""
        rows = _looked_up(self, tuple(node_ids))
        return np.extract(rows != _NO_ROW, rows)


# One estimate asks for each stage's rows several times.
@lru_cache(maxsize=16)
def _looked_up(columns: Columns, node_ids: tuple[str, ...]) -> Rows:
    return np.fromiter(map(columns._row.__getitem__, node_ids), int, len(node_ids))
