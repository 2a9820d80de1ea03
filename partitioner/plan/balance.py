"""Stages of about equal estimated time, as runs of the graph's own order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from partitioner import targets
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan.estimate import SHARED_MEMORY_BYTES_PER_SECOND, node_seconds
from partitioner.plan.validate import check_stage_count

# Only the narrowest position of each stretch is tried in a graph longer than this.
MOST_POSITIONS = 1500


def balanced_groups(graph: Graph, count: int, target_names: Sequence[str]) -> list[list[str]]:
    check_stage_count(count)
    nodes = graph.operations
    if count > len(nodes):
        raise StagecutError(
            "invalid_plan",
            f"The model has {len(nodes)} node(s) that compute, too few for {count} stages. "
            "Ask for fewer stages.",
        )
    crossing = _crossing_bytes(graph)
    stretches = np.array_split(
        np.arange(1, len(nodes)), max(1, min(MOST_POSITIONS, len(nodes) - 1))
    )
    inner = [part[crossing[part].argmin()] for part in stretches if len(part)]
    positions = np.array([0, *inner, len(nodes)])
    transfer = crossing[positions] / SHARED_MEMORY_BYTES_PER_SECOND

    slowest = np.where(positions == 0, 0.0, np.inf)
    starts = []
    for name in target_names:
        seconds = [node_seconds(graph, node, targets.get(name)) for node in nodes]
        elapsed = np.concatenate([[0.0], np.cumsum(seconds)])[positions]
        stage = (elapsed + transfer)[None, :] - (elapsed - transfer)[:, None]
        stage[np.tril_indices(len(positions))] = np.inf
        candidates = np.maximum(slowest[:, None], stage)
        starts.append(candidates.argmin(axis=0))
        slowest = candidates.min(axis=0)

    groups, end = [], len(positions) - 1
    for start_for in reversed(starts):
        start = int(start_for[end])
        groups.append([node.id for node in nodes[positions[start] : positions[end]]])
        end = start
    return groups[::-1]


def _crossing_bytes(graph: Graph) -> NDArray[np.float64]:
    """Bytes that would cross a cut before each operation, and after the last."""
    position = {node.id: index for index, node in enumerate(graph.operations)}
    change = np.zeros(len(position) + 1)
    for node in graph.operations:
        for tensor in node.outputs:
            readers = [position[reader.id] for reader in graph.consumers[tensor.id]]
            if readers:
                change[position[node.id] + 1] += tensor.nbytes
                change[max(readers) + 1] -= tensor.nbytes
    return np.cumsum(change)
