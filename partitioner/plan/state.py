"""Keeps each state in one stage."""

import numpy as np

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.wording import name_some


def with_whole_state(graph: Graph, stage_of: np.ndarray) -> np.ndarray:
    """The stage of each operation, where a cut among a state's nodes has moved to after them."""
    return _pulled_earlier(graph, stage_of, graph.columns.edges)


def _pulled_earlier(graph: Graph, stage_of: np.ndarray, edges: np.ndarray) -> np.ndarray:
    mended, groups = stage_of.copy(), [graph.columns.rows(group) for group in graph.state_groups]
    while parted := [rows for rows in groups if np.ptp(mended[rows])]:
        for rows in parted:
            mended[rows] = mended[rows].min()
        for parent, child in edges[::-1]:
            mended[parent] = min(mended[parent], mended[child])
    return mended


def keep_state_whole(graph: Graph, stage_of: np.ndarray) -> np.ndarray:
    """The same. Where a stage would have nothing left, the cuts move to before the nodes."""
    columns, after = graph.columns, with_whole_state(graph, stage_of)
    if not (emptied := np.setdiff1d(stage_of, after).tolist()):
        return after
    before = -_pulled_earlier(graph, -stage_of, columns.edges[::-1, ::-1])
    if not np.setdiff1d(stage_of, before).size:
        return before
    nodes = columns.ids[stage_of == emptied[0]].tolist()
    raise StagecutError(
        "invalid_plan",
        f"Stage {emptied[0] + 1} would be left empty: its nodes ({name_some(nodes, 3)}) work on "
        "a cache or state, which stays whole in one stage. Move the split.",
        {"nodes": nodes},
    )
