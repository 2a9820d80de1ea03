"""Blocks where names give none: what lies between narrow places, and what repeats."""

from itertools import pairwise

import numpy as np

from partitioner.graph.outlining.kinds import HEAVY
from partitioner.graph.outlining.links import Links
from partitioner.graph.outlining.scopes import stem
from partitioner.graph.outlining.spans import Span
from partitioner.graph.stored import NodeKind

# So many nodes and blocks in a row are taken in at a glance.
GLANCE = 16
_FEWEST_TO_GROUP = 8
_LONGEST_PERIOD = 8
_MOST_UNLIKE = 48

Signature = tuple[str, ...]


class Structure:
    """Lists follow `order`, and a place is the position of the operation that follows a cut."""

    def __init__(self, links: Links, kinds: list[NodeKind], order: list[int]) -> None:
        self.nodes = [links.nodes[row] for row in order]
        self.kinds = [kinds[row] for row in order]
        self._marks = [
            node.op if kind in HEAVY else None
            for node, kind in zip(self.nodes, self.kinds, strict=True)
        ]
        self._links, self._order = links, order
        self._position = position = np.argsort(order).tolist()
        self._last_readers: np.ndarray | None = None
        # No cut parts the nodes of a cache.
        self.is_open = np.ones(len(order) + 1, bool)
        if groups := links.graph.state_groups:
            place = {node.id: position[row] for row, node in enumerate(links.nodes)}
            for group in groups:
                places = [place[key] for key in group if key in place] or [0]
                self.is_open[min(places) + 1 : max(places) + 1] = False

    def signature(self, start: int, end: int) -> Signature:
        """Copies of a layer differ in their helpers, but not in their heavy operators."""
        return tuple(filter(None, self._marks[start:end]))

    def divide(self, parent: Span) -> None:
        """Groups the long stretches of a span's contents that names leave unordered."""
        if len(parent) <= GLANCE:
            return
        items = contents(parent)
        if len(items) <= GLANCE:
            return
        stems = [stem(item.name) if len(item) > 1 else None for item in items]
        grouped: list[Span] = []
        stretch: list[Span] = []
        for index, item in enumerate(items):
            beside = (*stems[max(0, index - 1) : index], *stems[index + 1 : index + 2])
            if stems[index] and stems[index] in beside and self.signature(item.start, item.end):
                grouped += [*self._grouped(stretch), item]
                stretch = []
            else:
                stretch.append(item)
        grouped += self._grouped(stretch)
        parent.children = [item for item in self._in_parts(grouped) if len(item) > 1]

    def _grouped(self, items: list[Span]) -> list[Span]:
        if len(items) < _FEWEST_TO_GROUP:
            return items
        pieces = self._pieces(items)
        if len(pieces) == 1:
            return items
        signatures = [self.signature(piece.start, piece.end) for piece in pieces]
        grouped, index = [], 0
        while index < len(pieces):
            period, count = _repeat_at(signatures, index)
            for _ in range(count):
                grouped.append(joined(pieces[index : index + period]))
                index += period
        return grouped

    def _pieces(self, items: list[Span]) -> list[Span]:
        """Each has heavy work, and ends at a narrow place with the light work that follows."""
        start, end = items[0].start, items[-1].end
        places = np.array([item.start for item in items[1:]])
        places = places[self.is_open[places]]
        widths = self._widths(start, end)[places - start]
        narrow = [start, end]
        for width in np.unique(np.maximum(widths, 1))[:3]:
            narrow = [start, *places[widths <= width].tolist(), end]
            if np.diff(narrow).max() <= (end - start) * 2 / 3:
                break
        cuts, has_work = [start], False
        for before, after in pairwise(narrow):
            is_heavy = any(self._marks[before:after])
            if has_work and (is_heavy or self._begins_something(before)):
                cuts.append(before)
                has_work = False
            has_work |= is_heavy
        index_of = {item.start: index for index, item in enumerate(items)} | {end: len(items)}
        return [joined(items[index_of[a] : index_of[b]]) for a, b in pairwise([*cuts, end])]

    def _begins_something(self, place: int) -> bool:
        op = self.nodes[place].op.lower()
        return "pad" in op or "global" in op or "flatten" in op

    def _widths(self, start: int, end: int) -> np.ndarray:
        """How many nodes' results pass each place from `start`, without sizes and long skips."""
        if self._last_readers is None:
            readers, position = self._links.readers, self._position
            self._last_readers = np.array(
                [
                    max(map(position.__getitem__, readers[row]), default=place)
                    if "float" in (node.outputs[0].dtype if node.outputs else "") or kind != "shape"
                    else place
                    for place, (row, node, kind) in enumerate(
                        zip(self._order, self.nodes, self.kinds, strict=True)
                    )
                ]
            )
        length = end - start
        firsts = np.arange(max(0, start - 1), end)
        lasts = self._last_readers[firsts]
        counted = (lasts - firsts <= length / 2) & (lasts < end)
        changes = np.bincount(firsts[counted] + 1 - start, minlength=length + 1)
        changes -= np.bincount(lasts[counted] + 1 - start, minlength=length + 1)
        return changes.cumsum()

    def _in_parts(self, items: list[Span]) -> list[Span]:
        """The last resort for a very long list with no series: even parts, at narrow places."""
        alike = sum(
            len(a) > 1
            and len(b) > 1
            and self.signature(a.start, a.end) == self.signature(b.start, b.end) != ()
            for a, b in pairwise(items)
        )
        if len(items) - alike <= _MOST_UNLIKE:
            return items
        start = items[0].start
        places = np.array([item.start for item in items])
        widths = self._widths(start, items[-1].end)[places - start].astype(float)
        widths[~self.is_open[places]] = np.inf
        step = max(GLANCE // 2, len(items) // (GLANCE - 4))
        cuts = [0]
        for even in range(step, len(items) - step // 2, step):
            near = np.arange(even - step // 4, even + step // 4 + 1)
            best = int(near[np.lexsort((abs(near - even), widths[near]))[0]])
            cuts += [best] if np.isfinite(widths[best]) else []
        if len(cuts) == 1:
            return items
        return [joined(items[a:b], "part") for a, b in pairwise([*cuts, len(items)])]


def contents(parent: Span) -> list[Span]:
    """Its children, and a nameless span for each node between them."""
    items, place = [], parent.start
    for child in parent.children:
        items += [Span("", loose, loose + 1) for loose in range(place, child.start)]
        items.append(child)
        place = child.end
    return items + [Span("", loose, loose + 1) for loose in range(place, parent.end)]


def joined(items: list[Span], label: str = "") -> Span:
    if len(items) == 1:
        return items[0]
    children = [item for item in items if item.end - item.start > 1]
    return Span("", items[0].start, items[-1].end, children, label)


def _repeat_at(signatures: list[Signature], index: int) -> tuple[int, int]:
    """The period that covers most from here, and how often it comes."""
    best = (1, 1)
    for period in range(1, _LONGEST_PERIOD + 1):
        end = index + period
        while end < len(signatures) and signatures[end] == signatures[end - period]:
            end += 1
        count = (end - index) // period
        if count > 1 and period * count > best[0] * best[1]:
            best = (period, count)
        if end >= len(signatures):
            break
    return best
