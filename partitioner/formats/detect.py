"""Find the model in a file or folder by its content. Names and extensions decide nothing."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats.archives import child_named, is_clutter, unpack
from partitioner.formats.keras.hdf5 import SIGNATURE as HDF5_SIGNATURE
from partitioner.formats.keras.hdf5 import holds_architecture
from partitioner.wording import name_some

_MOST_ARCHIVE_LEVELS = 3
_SUPPORTED = "Stagecut reads Keras, SavedModel, frozen TensorFlow graph, ONNX and TFLite files."
_EXPORT_TORCH = "Export it with torch.onnx.export and use the ONNX file."
_PYTORCH = f"a PyTorch file, which Stagecut does not read. {_EXPORT_TORCH}"
_REPACK = "archive. Unpack it, then give the model itself or a zip of it."
_LOOKALIKES = (
    (
        rb"version https://git-lfs",
        "a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the raw file.",
    ),
    (
        rb"(?is)(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)*<(!doctype\s+html|html|head|body)",
        "a saved web page (HTML), not a model. Use the site's download or raw link.",
    ),
    (rb"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P", _PYTORCH),
    (
        rb"\x80[\x02-\x05]",
        "a Python pickle, as PyTorch and scikit-learn write, and opening one would run its code. "
        f"{_EXPORT_TORCH}",
    ),
    (rb'(?s).{4}\0{4}\{\s*"', f"a safetensors file: weights without a graph. {_EXPORT_TORCH}"),
    (rb"GGUF", "a GGUF file, which holds weights without a graph. Export the model to ONNX."),
    (rb"\x93NUMPY", "a NumPy array, not a model."),
    (rb"(?s).{4}ORTM", "in ONNX Runtime's own .ort format. Give the original ONNX file."),
    (rb"\x1f\x8b", f"a gzip {_REPACK}"),
    (rb"7z\xbc\xaf", f"a 7-Zip {_REPACK}"),
    (rb"Rar!", f"a RAR {_REPACK}"),
    (rb"(?s).{257}ustar", f"a tar {_REPACK}"),
    (rb"%PDF|\x89PNG|\xff\xd8\xff", f"a document or picture, not a model. {_SUPPORTED}"),
)
_SIGNATURES = (
    # A first node with its name. It comes first, as those bytes can spell the others' signatures.
    (rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x0a[\x80-\xff]?[\x01-\x7f][\w.][\w./>-]*\x12", "graph_def"),
    (rb"PK(\x03\x04|\x05\x06)", "zip"),
    (re.escape(HDF5_SIGNATURE), "hdf5"),
    (rb"(?s).{4}TFL3", "tflite"),
    (rb"(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{[\s\0]*\"", "json"),
    # Protocol buffers have no signature, so these match the tags of their first fields.
    (rb"\x08\x01\x12[\x80-\xff]", "saved_model"),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "onnx"),
    (rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*(node|library|versions)\s*:?\s*\{", "graph_def"),
)
_FORMAT_OF = {
    **dict.fromkeys(("hdf5", "json"), "keras"),
    **dict.fromkeys(("saved_model", "graph_def"), "tfgraph"),
    "onnx": "onnx",
    "tflite": "tflite",
}


@dataclass(frozen=True)
class Found:
    format: str
    path: Path
    weights: Path | None = None


def locate(path: Path, name: str, level: int = 0) -> Found:
    if path.is_dir():
        return _search(path, name, level)
    kind = require_kind(path, name)
    if kind != "zip":
        return Found(_FORMAT_OF[kind], path)
    if level >= _MOST_ARCHIVE_LEVELS:
        raise limits.too_large(f"'{name}' nests", level + 1, _MOST_ARCHIVE_LEVELS, "archives")
    return _search(unpack(path, name), name, level + 1)


def locate_weights(path: Path) -> Path:
    """An HDF5 file or an index of shards. Either may come in a folder or a zip."""
    name = "the weights file"
    if path.is_dir() or require_kind(path, name) == "zip":
        files = _files_in(path if path.is_dir() else unpack(path, name))
        found = [p for p in files if is_shard_index(p)] or [
            p for p in files if kind_of(p) == "hdf5"
        ]
        if len(found) > 1:
            raise StagecutError(
                "ambiguous_archive",
                f"The weights hold several files: {name_some([p.name for p in found])}. Give just "
                "one of them, or shards together with their index (.weights.json).",
            )
    else:
        found = [path] if kind_of(path) == "hdf5" or is_shard_index(path) else []
    if not found:
        raise StagecutError(
            "unsupported_file",
            "The weights file is not an HDF5 file, nor the index of sharded ones (.weights.json). "
            "Give the one that model.save_weights wrote.",
        )
    return found[0]


def is_shard_index(path: Path) -> bool:
    head = _head(path)
    return _kind(head) == "json" and b'"weight_map"' in head and b".h5" in head


def require_kind(path: Path, name: str) -> str:
    size = path.stat().st_size
    if size > limits.MAX_FILE_BYTES:
        raise limits.too_large(f"'{name}' has", size, limits.MAX_FILE_BYTES, "bytes")
    if size == 0:
        raise _not_a_model(name, "empty. Download or save it again.")
    head = _head(path)
    if kind := _kind(head):
        return kind
    for pattern, description in _LOOKALIKES:
        if re.match(pattern, head):
            raise _not_a_model(name, description)
    raise _not_a_model(name, f"not a model file, or is corrupt from its start. {_SUPPORTED}")


def kind_of(path: Path) -> str | None:
    return _kind(_head(path))


def _kind(head: bytes) -> str | None:
    return next((kind for pattern, kind in _SIGNATURES if re.match(pattern, head)), None)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2048)


def _not_a_model(name: str, description: str) -> StagecutError:
    return StagecutError("unsupported_file", f"'{name}' is {description}")


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file() and not is_clutter(PurePosixPath(path.relative_to(folder).as_posix()))
    ]


def _search(folder: Path, name: str, level: int) -> Found:
    files = _files_in(folder)
    if any(path.name == "data.pkl" for path in files):
        raise _not_a_model(name, _PYTORCH)
    found = [Found("tfgraph", p) for p in files if p.name.lower().startswith("saved_model.pb")]
    found += [
        Found("keras", path.parent)
        for path in files
        if path.name.lower() == "config.json" and _is_keras_folder(path.parent)
    ]
    found = found or _loose_models(files, name, level)
    if len(found) > 1:
        listed = [
            str(item.path.relative_to(folder)) for item in found if folder in item.path.parents
        ]
        raise StagecutError(
            "ambiguous_archive",
            f"'{name}' holds several models: {name_some(listed)}. Give just one of them.",
        )
    if found:
        return found[0]
    if any(path.suffix.lower() in (".index", ".ckpt") for path in files):
        raise _not_a_model(
            name, "a TensorFlow checkpoint: weights without a graph. Export a SavedModel instead."
        )
    for path in files:
        if len(files) == 1 or path.suffix.lower() in (".h5", ".keras", ".onnx", ".pb", ".tflite"):
            require_kind(path, f"{name}: {path.name}")
    raise _not_a_model(name, f"an archive or folder with no model in it. {_SUPPORTED}")


def _is_keras_folder(folder: Path) -> bool:
    return any(child_named(folder, n) for n in ("model.weights.h5", "model.weights.npz"))


def _loose_models(files: list[Path], name: str, level: int) -> list[Found]:
    found, architectures, weights = [], [], []
    for path in files:
        kind = kind_of(path)
        if kind == "json":
            if b'"class_name"' in _head(path).replace(b"\0", b""):
                architectures.append(path)
        elif kind == "hdf5" and not holds_architecture(path, path.name):
            weights.append(path)
        elif kind == "zip":
            # Sample arrays often travel with a model, and they are zips too.
            if path.suffix.lower() != ".npz":
                found.append(Found("zip", path))
        elif kind:
            found.append(Found(_FORMAT_OF[kind], path))
    if len(found) == 1 and found[0].format == "zip":
        return [locate(found[0].path, name, level)]
    if found:
        return found
    weights = [path for path in files if is_shard_index(path)] or weights
    if architectures and len(weights) == 1:
        return [Found("keras", path, weights[0]) for path in architectures]
    return [Found("keras", path) for path in weights or architectures]
