"""TensorFlow graphs: a SavedModel, or a frozen GraphDef."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.formats.archives import child_named, files_in
from partitioner.formats.base import Format, OpenModel, Source, register
from partitioner.formats.detect import kind_of
from partitioner.graph.traits import GRAPH_DEF, TRACEABLE

if TYPE_CHECKING:
    from partitioner.formats.tfgraph import reader as _reader
else:
    _reader = Deferred("partitioner.formats.tfgraph.reader")

_FIRST_NODE = rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a[\x80-\xff]?[\x01-\x7f][\w.][\w./>-]*\x12"


@register
class TensorFlowGraph(Format):
    name, label = "tfgraph", "TensorFlow graph"
    known_as = "SavedModel, frozen TensorFlow graph"
    pieces = (GRAPH_DEF, TRACEABLE)
    default_target = "tf"
    frameworks = ("tensorflow",)
    # Protocol buffers have no signature, so these match the tags of their first fields.
    signatures = (
        ("saved_model", rb"\x08\x01\x12[\x80-\xff]"),
        ("graph_def", _FIRST_NODE),
        ("graph_def", rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*(node|library|versions)\s*:?\s*\{"),
    )
    suffixes = (".pb",)

    def open(self, source: Source) -> OpenModel:
        return _reader.GraphModel(source)

    def marked_models(self, files: Sequence[Path]) -> list[Path]:
        return [path for path in files if path.name.lower().startswith("saved_model.pb")]

    def companions(self, path: Path) -> list[Path]:
        if is_frozen(path):
            return []
        folders = (child_named(path.parent, name) for name in ("variables", "assets"))
        return [file for folder in folders if folder for file in files_in(folder)]


def is_frozen(path: Path) -> bool:
    return kind_of(path) == "graph_def"
