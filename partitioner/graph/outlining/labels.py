"""Names, labels and series for the blocks that were found."""

import re
from collections import Counter
from itertools import groupby

from partitioner.graph.naming import NamePool
from partitioner.graph.outlining.scopes import is_automatic, stem
from partitioner.graph.outlining.spans import Span
from partitioner.graph.outlining.structure import Structure

_SINGULARS = {"layers": "layer", "blocks": "block", "h": "layer", "resblocks": "block"}
_LAST_PART = {
    "/": re.compile(r"[^/]+(/\d+)*$"),
    ".": re.compile(r"[^.]+(\.\d+)*$"),
}
_NUMBERED = re.compile(r"(.*[^\W\d_])[._/](\d+)")


def label_of(name: str, around: str = "") -> str:
    """The last part of a name, as people say it: `layers.3` is "layer 3"."""
    name, _, call = name.partition("#")
    last = _LAST_PART["/" if "/" in name else "."].search(name)
    part = last[0] if last else name
    if around and name.startswith(f"{around}_"):
        part = min(part, name[len(around) + 1 :], key=len)
    if part.isdecimal():
        part = f"part {part}"
    # A model's own "stage 1" would pass for a plan's, so it keeps its spelling.
    elif (numbered := _NUMBERED.fullmatch(part)) and not part.startswith("stage"):
        part = f"{_SINGULARS.get(numbered[1], numbered[1])} {numbered[2]}"
    return f"{part} #{call}" if call else part


def name_children(parent: Span, structure: Structure, has_layers: bool) -> None:
    numbers: Counter[str] = Counter()
    for span in parent.children:
        if span.name:
            span.label = span.label or label_of(span.name, parent.name)
            continue
        last = structure.nodes[span.end - 1]
        leaf = last.id.rpartition("/")[2]
        if len(span) == 1:
            span.name, span.label = last.id, _label_of_node(last.id, last.op, has_layers)
        elif has_layers and len(last.reads) > 1 and not (span.label or is_automatic(leaf, last.op)):
            span.name, span.label = last.id, leaf
        else:
            word = span.label or _word_for(span, structure)
            if word in ("stem", "head", "embeddings"):
                own = span.label = word
            else:
                own, span.label = f"{word}.{numbers[word]}", f"{word} {numbers[word]}"
                numbers[word] += 1
            span.name = f"{parent.name}/{own}" if parent.name else own
    _mark_series(parent.children, structure)


def _label_of_node(node_id: str, op: str, has_layers: bool) -> str:
    """An operator's own name says less than its module's."""
    folder, _, leaf = node_id.partition(";")[0].rpartition("/")
    if has_layers or not folder.strip("/"):
        return leaf if has_layers or "." not in leaf else label_of(leaf)
    return label_of(folder)


def _word_for(span: Span, structure: Structure) -> str:
    """A layer attends, and then has a feed-forward part."""
    kinds = structure.kinds[span.start : span.end]
    if "attention" not in kinds:
        return "block"
    is_layer = (
        len(span.children) > 1 and "attention" not in kinds[span.children[-1].start - span.start :]
    )
    return "layer" if is_layer else "attention"


def _mark_series(siblings: list[Span], structure: Structure) -> None:
    if len(siblings) < 2:
        return
    names = NamePool(" #")
    alike = groupby(siblings, lambda s: (stem(s.label), structure.signature(s.start, s.end)))
    for (word, signature), same in alike:
        members = list(same)
        if signature and len(members) > 1:
            series = names.take(word)
            for span in members:
                span.series = series
