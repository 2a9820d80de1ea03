"""The places at which the search tries to cut a language model."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize, multiplies
from partitioner.plan.fusion import fused_pairs

_WEIGHED_STEP = StepSize(1, 16, 256)


class Cuts:
    """They divide one order of the nodes into parts, and leave each of `ties` whole.

    Products take nearly all the time and memory, so one cut between any two is enough: at a
    block's end, or else where least crosses. `levels` are what pinned cuts leave.
    """

    def __init__(
        self, graph: Graph, ties: Iterable[Sequence[str]], levels: np.ndarray, stages: int
    ) -> None:
        outline = graph.outline
        in_outline = graph.columns.rows(outline.nodes_before(len(outline.order)))
        order = in_outline[np.argsort(levels[in_outline], kind="stable")]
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
        # A block ends after the last of the nodes up to its end, wherever pins have put them.
        reach = np.maximum.accumulate(place[in_outline]) + 1
        drawback[[0, len(nodes), *reach[_layer_ends(graph)], *pinned]] = 0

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


def _layer_ends(graph: Graph) -> list[int]:
    """The last operation of each block that is not part of a repeated one, counted along the
    outline's order."""
    outline, is_inner = graph.outline, list[bool]()
    for block in outline.blocks:
        above = block.parent
        is_inner.append(
            above is not None and (is_inner[above] or bool(outline.blocks[above].series))
        )
    counts = np.cumsum(~graph.columns.is_input[list(outline.order)])
    blocks = zip(outline.blocks, is_inner, strict=True)
    return [int(counts[block.end - 1]) - 1 for block, inner in blocks if not inner]
