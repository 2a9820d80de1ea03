"""The places at which a cut is worth a look: where few tensors cross, and where blocks end."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from partitioner.graph.graph import Graph, Node
from partitioner.graph.outline import Block
from partitioner.plan.fusion import fused_pairs, quantised_pairs

# A cut is held against a quarter of the nodes on each side, which is more than one layer.
_SURROUNDINGS, _LEAST_SURROUNDINGS = 4, 8
# With more cuts than this, those within a layer count only where a block ends.
_PLENTY = 40
_LIGHT = {"normalisation", "activation", "arithmetic", "layout", "shape"}


class Stretch:
    """Some of a graph's operations, in its outline's order. A cut at position n follows n nodes."""

    def __init__(self, graph: Graph, node_ids: Collection[str]) -> None:
        self._graph, outline, wanted = graph, graph.outline, set(node_ids)
        in_order = ((at, index, graph.nodes[index]) for at, index in enumerate(outline.order))
        own = [(at, i, node) for at, i, node in in_order if node.id in wanted and not node.is_input]
        self._nodes = [node for _, _, node in own]
        self.ids = [node.id for node in self._nodes]
        self._place = {key: place for place, key in enumerate(self.ids)}
        self._kinds = [outline.kinds[index] for _, index, _ in own]

        in_outline = [at for at, _, _ in own]
        self._spans = [
            range(*np.searchsorted(in_outline, (block.start, block.end)))
            for block in outline.blocks
        ]
        self._block_ends = {span.stop for span in self._spans}
        self._layers: list[str | None] = [None] * len(own)
        self._layer_ends: set[int] = set()
        self._find_layers(outline.blocks)

    def _find_layers(self, blocks: Sequence[Block]) -> None:
        """The outermost blocks that hold no more than half of the nodes."""
        opened: set[int | None] = {None}
        stacks: set[int | None] = set()
        for index, (block, span) in enumerate(zip(blocks, self._spans, strict=True)):
            if block.parent in opened:
                self._layers[span.start : span.stop] = [block.label] * len(span)
                self._layer_ends.add(span.stop)
                if 2 * len(span) > len(self.ids):
                    opened.add(index)
                elif block.series is None:
                    stacks.add(index)
            elif block.parent in stacks and block.series is not None:
                self._layer_ends.add(span.stop)

    def layer_before(self, position: int) -> str | None:
        return self._layers[position - 1]

    def ends_layer(self, position: int) -> bool:
        return position in self._layer_ends

    def last_nodes(self, position: int) -> list[str]:
        """These and their ancestors are all that comes before the position."""
        read = {key for node in self._nodes[:position] for key in self._graph.parents(node)}
        return [key for key in self.ids[:position] if key not in read]

    def possible_cuts(self) -> list[int]:
        """None parts a state from its nodes."""
        parted = self._parting(self._graph.state_groups)
        return [at for at in range(1, len(self.ids)) if not parted[at]]

    def narrow_cuts(self) -> list[int]:
        """Layers' ends, and wherever no more tensors cross than anywhere near on one side."""
        counts, sizes = self._crossing()
        # A stage that ends in masks and sizes gains nothing by them.
        possible = [at for at in self.possible_cuts() if self._makes_values(self._nodes[at - 1])]
        ends = self._layer_ends.intersection(possible)
        found = sorted({*self._fewest_tensors(possible, counts), *ends})

        def rank(at: int) -> tuple[bool, bool, int]:
            return at in ends, at in self._block_ends, at

        # Of cuts that send the same and differ by a few light nodes, one is enough.
        alike = {
            min(pair, key=rank)
            for pair in pairwise(found)
            if sizes[pair[0]] == sizes[pair[1]] and _LIGHT.issuperset(self._kinds[slice(*pair)])
        }
        last_heavy = max((at for at, k in enumerate(self._kinds) if k not in _LIGHT), default=-1)
        found = [at for at in found if at in ends or (at not in alike and at <= last_heavy)]
        if len(found) > _PLENTY and len(ends) > _PLENTY // 4:
            widest = max(sizes[at] for at in ends)
            found = [at for at in found if at in self._block_ends and sizes[at] <= widest]
        return found or self.possible_cuts()

    def _fewest_tensors(self, possible: Sequence[int], counts: np.ndarray) -> Iterator[int]:
        fused = self._parting((*fused_pairs(self._graph), *quantised_pairs(self._graph)))
        usable = [at for at in possible if not fused[at]]
        known = np.full(len(counts), np.inf)
        known[usable] = counts[usable]
        known[[0, -1]] = known.min()
        reach = max(_LEAST_SURROUNDINGS, len(self.ids) // _SURROUNDINGS)
        for at in usable:
            before, after = known[max(0, at - reach) : at + 1], known[at : at + reach]
            if known[at] <= max(before.min(), after.min()):
                yield at

    def spread(self, cuts: Sequence[int], most: int) -> list[int]:
        """So many of them, evenly, and at layers' ends as far as there are such."""
        if len(cuts) <= most:
            return list(cuts)
        ends = _evenly([at for at in cuts if at in self._layer_ends], most)
        others = [at for at in cuts if at not in self._layer_ends]
        return sorted([*ends, *_evenly(others, most - len(ends))])

    def _makes_values(self, node: Node) -> bool:
        return any(tensor.id in self._graph.value_tensors for tensor in node.outputs)

    def _crossing(self) -> tuple[np.ndarray, np.ndarray]:
        """At each position, the number of tensors with a sample's values, and their bytes."""
        graph, count = self._graph, len(self.ids)
        last_read = {key: at for at, node in enumerate(self._nodes) for key in node.reads}
        changes = np.zeros((count + 1, 2))
        for key in (last_read.keys() & graph.value_tensors) - graph.state_tensors:
            first, last = self._place.get(graph.producers[key].id, -1) + 1, last_read[key] + 1
            changes[first] += 1, graph.tensors[key].nbytes
            changes[last] -= 1, graph.tensors[key].nbytes
        counts, sizes = changes.cumsum(axis=0).T
        return counts, sizes

    def _parting(self, groups: Iterable[Sequence[str]]) -> np.ndarray:
        """Whether a cut at each position has nodes of one group on both sides."""
        parted = np.zeros(len(self.ids) + 1, bool)
        for group in groups:
            if places := [self._place[key] for key in group if key in self._place]:
                parted[min(places) + 1 : max(places) + 1] = True
        return parted


def _evenly(positions: Sequence[int], most: int) -> list[int]:
    if len(positions) <= most:
        return list(positions)
    return [positions[round(at)] for at in np.linspace(0, len(positions) - 1, most)]
