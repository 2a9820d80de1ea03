"""Names, labels and series for the blocks that were found."""

import re
from collections import Counter
from itertools import groupby, takewhile
from typing import TYPE_CHECKING

from partitioner.graph.naming import NamePool
from partitioner.graph.outlining.scopes import is_automatic, stem
from partitioner.graph.outlining.spans import Span
from partitioner.graph.outlining.structure import PART, Structure

if TYPE_CHECKING:
    from partitioner.graph.graph import Node

STEM, HEAD = "stem", "head"
_BLOCK, _LAYER = "block", "layer"
_NEXT_WORD = re.compile(r"_[^\W\d_]+")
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
    nameless = []
    for span in parent.children if has_layers else ():
        span.name = span.name and _longest_prefix(span, structure)
    around = _shared_words(parent.children) if has_layers and not parent.name else parent.name
    for span in parent.children:
        last = structure.nodes[span.end - 1]
        if span.name:
            span.label = span.label or label_of(span.name, around)
        elif len(span) == 1:
            span.name, span.label = last.id, span.label or _label_of_node(last.id, has_layers)
        elif has_layers and _is_named_by(last, span, parent):
            span.name, span.label = last.id, last.id.rpartition("/")[2]
        else:
            nameless.append(span)
        # An odd name, such as `#2`, has no last part.
        span.label = span.label or span.name
    if nameless:
        _number(nameless, parent, structure)
    _mark_series(parent.children, structure)


def _shared_words(siblings: list[Span]) -> str:
    """Such as the model's own name, where unlike blocks all begin with it."""
    stems = {stem(span.name) for span in siblings if span.name and not span.label}
    words = zip(*(name.split("_")[:-1] for name in stems), strict=False)
    shared = takewhile(lambda same: len(set(same)) == 1, words) if len(stems) > 1 else ()
    return "_".join(same[0] for same in shared)


def _is_named_by(last: "Node", span: Span, parent: Span) -> bool:
    """As in Inception, where only the layer that joins the branches has a name."""
    joins = len(last.reads) > 1 and not span.label and parent.name != last.id
    return joins and not is_automatic(last.id.rpartition("/")[2].partition("#")[0], last.op)


def _longest_prefix(span: Span, structure: Structure) -> str:
    """Layers that all begin with `expanded_conv_` are not just `expanded`."""
    name = span.name
    if not name[-1].isalpha() or stem(name) != name:
        return name
    ids = [node.id for node in structure.nodes[span.start : span.end] if node.id.startswith(name)]
    while ids and (word := _NEXT_WORD.match(ids[0], len(name))):
        if not all(key.startswith(f"{name}{word[0]}_") for key in ids):
            break
        name += word[0]
    return name


def _label_of_node(node_id: str, has_layers: bool) -> str:
    """An operator's own name says less than its module's."""
    folder, _, leaf = node_id.partition(";")[0].rpartition("/")
    if has_layers:
        return leaf
    return label_of(folder if folder.strip("/") else leaf or node_id)


def _number(nameless: list[Span], parent: Span, structure: Structure) -> None:
    """Each goes by what it does, with a number if it is not the only one."""
    words = [span.label or _word_for(span, parent, structure) for span in nameless]
    if any(stem(span.label) == _BLOCK for span in parent.children if span.name):
        words = [PART if word == _BLOCK else word for word in words]
    counts = Counter(words)
    numbers: Counter[str] = Counter()
    for span, word in zip(nameless, words, strict=True):
        own = span.label = word
        if counts[word] > 1 or word in (_BLOCK, PART):
            own, span.label = f"{word}.{numbers[word]}", f"{word} {numbers[word]}"
            numbers[word] += 1
        span.name = f"{parent.name}/{own}" if parent.name else own


def _word_for(span: Span, parent: Span, structure: Structure) -> str:
    """A layer attends, and then feeds forward."""
    kinds = structure.kinds[span.start : span.end]
    if "embedding" in kinds and len(structure.signature(span.start, span.end)) < 2:
        return "embeddings"
    if "attention" not in kinds:
        ends_layer = stem(parent.label) == _LAYER and span.end == parent.end
        return "feed-forward" if ends_layer and "matrix" in kinds else _BLOCK
    tail = kinds[span.children[-1].start - span.start :] if span.children else []
    return _LAYER if "matrix" in tail and "attention" not in tail else "attention"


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
