"""From a graph's operations to its blocks."""

from partitioner.graph.outlining import scopes
from partitioner.graph.outlining.labels import name_children
from partitioner.graph.outlining.links import Links
from partitioner.graph.outlining.spans import Span, arrange, hoisted
from partitioner.graph.outlining.structure import Structure, contents, joined
from partitioner.graph.stored import NodeKind

# What comes before or after a model's body has pieces of at most so many nodes.
_SMALL = 5


def find_blocks(
    links: Links, kinds: list[NodeKind], named: list[scopes.Path]
) -> tuple[list[int], Span]:
    """The operations in order, and the span of them all."""
    paths = scopes.without_wrappers(named)
    is_named = any(paths)
    shared = scopes.lift_shared(links, kinds, paths)
    if is_named:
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
            span.children = _covering(root, structure, links.graph.decoder is not None)
        if span.children:
            name_children(span, structure, has_layers)
    return order, root


def _worth_showing(parent: Span, structure: Structure) -> list[Span]:
    """Without blocks of one node, those that add no level, and those whose end parts a cache."""
    kept, pending = [], parent.children[::-1]
    while pending:
        span = pending.pop()
        inner = span.children[0] if span.children else None
        # Of `blocks` and `blocks.0` with the same nodes, the number says more.
        is_outer = inner and len(inner) == len(span) and scopes.stem(inner.name) != inner.name
        is_outer = is_outer and scopes.stem(span.name) == span.name
        if is_outer or len(span) in (1, len(parent)) or not structure.is_open[span.end]:
            pending += span.children[::-1]
        else:
            kept.append(span)
    return kept


def _covering(root: Span, structure: Structure, generates: bool) -> list[Span]:
    """At the top, each node is in a block: the stem, the head, or one of its own."""
    items: list[Span] = []
    waiting: list[Span] = []
    for item in contents(root):
        waiting.append(item)
        if structure.is_open[item.end]:
            items.append(joined(waiting))
            waiting = []
    body = [index for index, item in enumerate(items) if _is_of_body(item, structure)]
    if generates or not body:
        return items
    before, after = items[: body[0]], items[body[-1] + 1 :]
    leading = structure.kinds[: items[body[0]].start]
    if "convolution" in leading:
        before = [joined(before, "stem")]
        before[0].label = "stem"
    elif "embedding" in leading and all(len(item) == 1 for item in before):
        before = [joined(before, "embeddings")]
    if len(after) > 1 and len(structure.signature(after[0].start, root.end)) <= _SMALL:
        after = [joined(after, "head")]
    return [*before, *items[body[0] : body[-1] + 1], *after]


def _is_of_body(span: Span, structure: Structure) -> bool:
    if len(span) == 1:
        return False
    heavy = len(structure.signature(span.start, span.end))
    return heavy > 1 or (heavy == 1 and len(span) > _SMALL + 3)
