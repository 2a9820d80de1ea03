"""The places at which the search tries to cut a language model."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize, multiplies
from partitioner.plan.fusion import fused_pairs

_BLOCK_NUMBER = re.compile(r"[./](\d+)(?:[./#]|$)")
_WEIGHED_STEP = StepSize(1, 16, 256)


class Cuts:
    """They divide one order of the nodes into parts, and leave each of `ties` whole.

    Products take nearly all the time and memory, so one cut between any two is enough: at a
    block's end, or else where least crosses. `levels` are what pinned cuts leave.
    """

    def __init__(
        self, graph: Graph, ties: Iterable[Sequence[str]], levels: np.ndarray, stages: int
    ) -> None:
        order = np.argsort(levels, kind="stable")
        nodes, place = [graph.operations[row] for row in order], np.argsort(order)
        # Each of these has an entry for the cut before each node, and for the end.
        is_open = np.ones(len(nodes) + 1, bool)
        for tie in ties:
            places = place[graph.columns.rows(tie)]
            is_open[places.min() + 1 : places.max() + 1] = False
        width = graph.steps.crossing(place, graph.steps.passed @ _WEIGHED_STEP.factors)
        drawback = 1 + width / max(1, width.max())
        for _, child in fused_pairs(graph):
            drawback[place[graph.columns.rows([child])]] += 1
        pinned = np.flatnonzero(np.diff(levels[order])) + 1
        drawback[[0, len(nodes), *_block_ends([node.id for node in nodes]), *pinned]] = 0

        chosen = {0, len(nodes), *pinned[is_open[pinned]].tolist()}
        heavy = [n for n, node in enumerate(nodes) if multiplies(node) or _holds(graph, node.id)]
        for before, after in pairwise([0, *heavy]):
            # Of equals the last, which leaves a bias with its product.
            if between := [cut for cut in range(after, before, -1) if is_open[cut]]:
                chosen.add(min(between, key=drawback.__getitem__))
        cuts = np.array(sorted(chosen)) if len(chosen) > stages else np.flatnonzero(is_open)
        self.part_of = np.searchsorted(cuts, place, "right") - 1
        # For the cut after each part: 0 between blocks, and from 1 to 3 within one.
        self.drawbacks = drawback[cuts[1:]]


def _holds(graph: Graph, node_id: str) -> bool:
    return any(tensor.id in graph.state_tensors for tensor in graph.by_id[node_id].outputs)


def _block_ends(names: Sequence[str]) -> list[int]:
    """Exporters number the blocks in their nodes' names."""
    numbered = [(m[1], n) for n, name in enumerate(names) if (m := _BLOCK_NUMBER.search(name))]
    return [numbered[0][1], *(last + 1 for last in dict(numbered).values())] if numbered else []
