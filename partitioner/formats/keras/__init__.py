"""Keras models: a .keras archive, an HDF5 file, or an architecture in JSON with its weights."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.formats.archives import child_named, files_in, unpack
from partitioner.formats.base import Format, Found, OpenModel, Source, register
from partitioner.formats.detect import ZIP, head, kind_of, require_kind
from partitioner.formats.keras.hdf5 import holds_architecture
from partitioner.formats.keras.shards import listed_names
from partitioner.formats.parts import files_beside
from partitioner.graph.traits import KERAS_MODEL, TRACEABLE
from partitioner.wording import name_some

if TYPE_CHECKING:
    from partitioner.formats.keras import reader as _reader
else:
    _reader = Deferred("partitioner.formats.keras.reader")

# An object of the JSON that Keras writes: an entry, its settings, or the keywords of a call.
Config = dict[str, Any]

_WEIGHTS_NAME = "the weights file"
_REPLACED_WEIGHTS = "The weights are those of the separate weights file, and not the model's own."


@register
class Keras(Format):
    name, label = "keras", "Keras"
    pieces = (KERAS_MODEL, TRACEABLE)
    default_target = "tf"
    frameworks = ("tensorflow",)
    trains = True
    is_probed = False
    takes_any_batch = True
    sliceable = ("Dense", "EinsumDense", "Matmul")
    signatures = (
        ("hdf5", rb"\x89HDF\r\n\x1a\n"),
        ("json", rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{[\s\0]*\""),
    )
    suffixes = (".h5", ".keras")
    json_keys = ("class_name", "keras_version", "weight_map")

    def open(self, source: Source) -> OpenModel:
        return _reader.KerasModel(source)

    def marked_models(self, files: Sequence[Path]) -> list[Path]:
        folders = [path.parent for path in files if path.name.lower() == "config.json"]
        weights = ("model.weights.h5", "model.weights.npz")
        return [folder for folder in folders if any(child_named(folder, n) for n in weights)]

    def is_whole(self, path: Path) -> bool:
        return kind_of(path) == "hdf5" and holds_architecture(path, path.name)

    def from_parts(self, files: Sequence[Path]) -> list[Found]:
        architectures, weights = list(filter(_is_architecture, files)), _weights_among(files)
        if architectures and len(weights) == 1:
            require_kind(weights[0], _WEIGHTS_NAME)
            return [Found(self.name, path, weights[0]) for path in architectures]
        return [Found(self.name, path) for path in weights or architectures]

    def with_weights(self, found: Found, source: Source, folder: Path | None) -> Found:
        assert source.weights is not None
        has_none = source.path.is_file() and kind_of(source.path) == "json"
        weights = _find_weights(source.weights, folder)
        return replace(found, weights=weights, note=None if has_none else _REPLACED_WEIGHTS)

    def companions(self, path: Path) -> list[Path]:
        try:
            shards = listed_names(path) if is_shard_index(path) else []
        except StagecutError:
            return []  # whoever reads the weights says what is wrong
        return files_beside(path, (name.encode(errors="replace") for name in shards))


def is_shard_index(path: Path) -> bool:
    start = head(path)
    return kind_of(path) == "json" and b'"weight_map"' in start and b".h5" in start


def _is_architecture(path: Path) -> bool:
    return kind_of(path) == "json" and b'"class_name"' in head(path).replace(b"\0", b"")


def _weights_among(files: Sequence[Path]) -> list[Path]:
    """An index of shards stands for all of them."""
    indexes = [path for path in files if is_shard_index(path)]
    return indexes or [path for path in files if kind_of(path) == "hdf5"]


def _find_weights(path: Path, folder: Path | None) -> Path:
    """An HDF5 file or an index of shards. Either may come in a folder or a zip."""
    if not path.is_dir() and require_kind(path, _WEIGHTS_NAME) == ZIP:
        path = unpack(path, _WEIGHTS_NAME, folder)
    found = _weights_among(files_in(path) if path.is_dir() else [path])
    if len(found) > 1:
        raise StagecutError(
            "ambiguous_archive",
            f"The weights hold several files: {name_some([p.name for p in found])}. Give just "
            "one of them, or shards together with their index (.weights.json).",
        )
    if not found:
        raise StagecutError(
            "unsupported_file",
            "The weights file is not an HDF5 file, nor the index of sharded ones (.weights.json). "
            "Give the one that model.save_weights wrote.",
        )
    return found[0]
