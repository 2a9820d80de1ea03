"""From a graph's operations to its blocks."""

from itertools import takewhile

from partitioner.graph.outlining import scopes
from partitioner.graph.outlining.labels import HEAD, STEM, name_children
from partitioner.graph.outlining.links import Links
from partitioner.graph.outlining.spans import Span, arrange, hoisted
from partitioner.graph.outlining.structure import Structure, contents, joined
from partitioner.graph.stored import NodeKind

# A block of so few nodes shows them all when it opens, and not in tiny blocks of their own.
_OPEN_AT_ONCE, _TINY = 12, 3
# One heavy node with its helpers. A stem or a head has up to five of those.
_SMALL, _MOST_AT_AN_END = 8, 5


def find_blocks(
    links: Links, kinds: list[NodeKind], named: list[scopes.Path]
) -> tuple[list[int], Span]:
    """The operations in order, and the span of them all."""
    paths = scopes.without_wrappers(named)
    is_named = sum(map(bool, paths)) > len(paths) / 2
    shared = scopes.lift_shared(links, kinds, paths)
    scopes.adopt_unnamed(links, kinds, paths)
    rows = list(range(len(paths))) if is_named or not shared else hoisted(links, shared)
    order, root = arrange(links, paths, rows)
    structure = Structure(links, kinds, order)
    has_layers = links.graph.traits.trains
    for span in root.walk():
        if span.children:
            span.children = _worth_showing(span, structure)
        structure.divide(span)
        if span is root and span.children:
            root.children = _covering(root, structure)
            root.children = _with_embeddings(root.children, structure)
            # A language model's embedding and head are large enough to keep their own names.
            if not (is_named and links.graph.decoder):
                root.children = _with_stem_and_head(root.children, structure)
        if span.children:
            name_children(span, structure, has_layers)
    return order, root


def _worth_showing(parent: Span, structure: Structure) -> list[Span]:
    """Without tiny blocks, those that add no level, and those whose end parts a cache."""
    is_small = len(parent) <= _OPEN_AT_ONCE and bool(parent.label)
    kept, pending = [], parent.children[::-1]
    while pending:
        span = pending.pop()
        size = len(span)
        is_tiny = is_small and size <= _TINY and len(structure.signature(span.start, span.end)) < 2
        is_level = 1 < size < len(parent) and not (is_tiny or _wraps_a_numbered(span))
        if is_level and structure.is_open[span.end]:
            kept.append(span)
        else:
            pending += span.children[::-1]
    return kept


def _wraps_a_numbered(span: Span) -> bool:
    """Of `blocks` and `blocks.0` with the same nodes, the second says more."""
    if not span.children or len(inner := span.children[0]) < len(span):
        return False
    return scopes.stem(span.name) == span.name and scopes.stem(inner.name) != inner.name


def _covering(root: Span, structure: Structure) -> list[Span]:
    """At the top, each node is in a block, if only in one of its own."""
    items: list[Span] = []
    waiting: list[Span] = []
    for item in contents(root):
        waiting.append(item)
        if structure.is_open[item.end]:
            items.append(joined(waiting))
            waiting = []
    return items


def _with_embeddings(items: list[Span], structure: Structure) -> list[Span]:
    """Lookups of tokens and positions that have no scope, with what adds them up."""
    loose = list(takewhile(lambda item: len(item) == 1, items))
    count = len(loose)
    if "embedding" in structure.kinds[:count] and len(structure.signature(0, count)) < 2:
        return [joined(loose), *items[count:]]
    return items


def _with_stem_and_head(items: list[Span], structure: Structure) -> list[Span]:
    """The small things before and after the model's body become one block each."""

    def heavy_in(some: list[Span]) -> int:
        return len(structure.signature(some[0].start, some[-1].end)) if some else 0

    body = [
        n for n, item in enumerate(items) if heavy_in([item]) > (1 if len(item) <= _SMALL else 0)
    ]
    if not body:
        return items
    before, after = items[: body[0]], items[body[-1] + 1 :]
    convolves = "convolution" in structure.kinds[: items[body[0]].start]
    if convolves and heavy_in(before) <= _MOST_AT_AN_END:
        before = [joined(before)]
        before[0].label = STEM
    if after and heavy_in(after) <= _MOST_AT_AN_END and not (len(after) == 1 and after[0].name):
        after = [joined(after)]
        after[0].label = HEAD if len(after[0]) > 1 else ""
    return [*before, *items[body[0] : body[-1] + 1], *after]
