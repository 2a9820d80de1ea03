"""Blocks where names give none: what lies between narrow places, and what repeats."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from partitioner.graph.outlining.kinds import HEAVY
from partitioner.graph.outlining.links import Links
from partitioner.graph.outlining.scopes import MASK, SHARED, stem
from partitioner.graph.outlining.spans import Span
from partitioner.graph.stored import NodeKind

PART = "part"
# So many nodes and blocks in a row are taken in at a glance. An open block may have twice as many.
_GLANCE = 16
_FEWEST_TO_GROUP = 8
_LONGEST_PERIOD = 8
# Of one attention, which has no smaller parts to find.
_PROJECTIONS = 4
_MOST_UNLIKE, _PARTS = 48, 24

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
        # No cut parts the nodes of a cache.
        self.is_open = np.ones(len(order) + 1, bool)
        if groups := links.graph.state_groups:
            place = {node.id: position[row] for row, node in enumerate(links.nodes)}
            for group in groups:
                places = [place[key] for key in group if key in place] or [0]
                self.is_open[min(places) + 1 : max(places) + 1] = False

    @cached_property
    def _last_readers(self) -> np.ndarray:
        """Where each result is last read. Sizes are too small to count."""
        readers, place_of = self._links.readers, self._position.__getitem__
        lasts = list(range(len(self._order)))
        for place, row in enumerate(self._order):
            node = self.nodes[place]
            if readers[row] and (self.kinds[place] != "shape" or "cast" in node.op.lower()):
                lasts[place] = max(map(place_of, readers[row]))
        return np.array(lasts)

    def signature(self, start: int, end: int) -> Signature:
        """Copies of a layer differ in their helpers, but not in their heavy operators."""
        return tuple(filter(None, self._marks[start:end]))

    def divide(self, parent: Span) -> None:
        """Groups the long stretches of a span's contents that names leave unordered."""
        most = 2 * _GLANCE if parent.label else _GLANCE
        if len(parent) - sum(len(child) - 1 for child in parent.children) <= most:
            return
        items, kinds = contents(parent), self.kinds[parent.start : parent.end]
        if sum(len(item) > 1 or self.kinds[item.start] != "shape" for item in items) <= most:
            return
        if parent.label and "attention" in kinds and kinds.count("matrix") <= _PROJECTIONS:
            return
        # A part's contents have been grouped already.
        grouped = items if stem(parent.label) == PART else self._between_series(items)
        parent.children = [item for item in self._in_parts(grouped) if item.end - item.start > 1]

    def _between_series(self, items: list[Span]) -> list[Span]:
        stems = [item.name and stem(item.name) for item in items]
        grouped: list[Span] = []
        stretch: list[Span] = []
        for index, item in enumerate(items):
            repeats = item.name and stems[max(0, index - 1) : index + 2].count(stems[index]) > 1
            if (repeats and any(self._marks[item.start : item.end])) or item.name in (MASK, SHARED):
                grouped += [*self._grouped(stretch), item]
                stretch = []
            else:
                stretch.append(item)
        return grouped + self._grouped(stretch)

    def _grouped(self, items: list[Span]) -> list[Span]:
        if len(items) < _FEWEST_TO_GROUP:
            return items
        pieces = self._pieces(items)
        if len(pieces) == 1:
            return items
        signatures = [self.signature(piece.start, piece.end) for piece in pieces]
        # A first convolution is the stem, even where it resembles those that follow.
        is_stem = not items[0].start and len(signatures[0]) == 1
        index = int(is_stem and "convolution" in self.kinds[: pieces[0].end])
        grouped = pieces[:index]
        # Two groups of residual blocks are no repeat if they work at different sizes.
        sized = [
            (signature, len(signature) > 1 and self._size_after(piece))
            for piece, signature in zip(pieces, signatures, strict=True)
        ]
        while index < len(pieces):
            period, count = _repeat_at(sized, index)
            for _ in range(count):
                grouped.append(joined(pieces[index : index + period]))
                index += period
        return grouped

    def _size_after(self, span: Span) -> int:
        return max((tensor.elements for tensor in self.nodes[span.end - 1].outputs), default=0)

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
            has_work |= is_heavy or "embedding" in self.kinds[before:after]
        index_of = {item.start: index for index, item in enumerate(items)} | {end: len(items)}
        return [joined(items[index_of[a] : index_of[b]]) for a, b in pairwise([*cuts, end])]

    def _begins_something(self, place: int) -> bool:
        """Padding goes with the convolution that follows, and the last pooling with the head."""
        node = self.nodes[place]
        if self.kinds[place] == "pooling":
            return any(t.example and t.elements == max(t.example) for t in node.outputs)
        return "pad" in node.op.lower() or "flatten" in node.op.lower()

    def _widths(self, start: int, end: int) -> np.ndarray:
        """How many nodes' results pass each place from `start`, without sizes and long skips."""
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
        step = max(_GLANCE, len(items) // _PARTS)
        cuts = [0]
        for even in range(step, len(items) - step // 2, step):
            near = np.arange(even - step // 4, even + step // 4 + 1)
            best = int(near[np.lexsort((abs(near - even), widths[near]))[0]])
            cuts += [best] if np.isfinite(widths[best]) else []
        if len(cuts) == 1:
            return items
        return [joined(items[a:b], PART) for a, b in pairwise([*cuts, len(items)])]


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


def _repeat_at(signatures: Sequence[object], index: int) -> tuple[int, int]:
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
