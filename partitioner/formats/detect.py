"""Find the model in a file or folder by its content. Names and extensions decide nothing."""

import re
from dataclasses import replace
from pathlib import Path

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats import graphs
from partitioner.formats.archives import files_in, unpack
from partitioner.formats.base import FORMATS, Format, Found, Source
from partitioner.formats.checkpoints import CHECKPOINT, layout
from partitioner.wording import name_some

ZIP = "zip"
_ZIP_SIGNATURE = rb"PK(\x03\x04|\x05\x06)"
_MOST_ARCHIVE_LEVELS = 3
_EXPORT_TORCH = (
    "Give an ONNX export, or a checkpoint with config.json and safetensors. In Python, "
    "`partitioner.load(module, example_inputs=...)` takes the module itself."
)
_PYTORCH = f"a PyTorch file, which is a pickle: opening it would run its code. {_EXPORT_TORCH}"
_POINTER = (
    rb"version https://git-lfs",
    "a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the raw file.",
)
_REPACK = "archive. Unpack it, then give the model itself or a zip of it."
_LOOKALIKES = (
    _POINTER,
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
    (
        rb'(?s).{4}\0{4}\{\s*"',
        "a safetensors file: weights without a graph. Give it together with its config.json, as "
        "a folder or zip, or give the model's name on the Hub.",
    ),
    (rb"GGUF", "a GGUF file, which holds weights without a graph. Export the model to ONNX."),
    (rb"\x93NUMPY", "a NumPy array, not a model."),
    (rb"(?s).{4}ORTM", "in ONNX Runtime's own .ort format. Give the original ONNX file."),
    (rb"\x1f\x8b", f"a gzip {_REPACK}"),
    (rb"7z\xbc\xaf", f"a 7-Zip {_REPACK}"),
    (rb"Rar!", f"a RAR {_REPACK}"),
    (rb"(?s).{257}ustar", f"a tar {_REPACK}"),
)
_DOCUMENT = rb"%PDF|\x89PNG|\xff\xd8\xff"


def locate(source: Source, folder: Path | None = None) -> Found:
    """Archives are unpacked into `folder`."""
    found = _locate(source.path, source.name, folder, 0)
    if not source.weights:
        return found
    if found.format == CHECKPOINT:
        raise StagecutError(
            "invalid_parameter", f"'{source.name}' has its own weights. Leave out `weights`."
        )
    return FORMATS[found.format].with_weights(found, source, folder)


def require_kind(path: Path, name: str) -> str:
    size = path.stat().st_size
    limits.check_model_size(name, size)
    if size == 0:
        raise _not_a_model(name, "empty. Download or save it again.")
    if kind := kind_of(path):
        return kind
    start = head(path)
    for pattern, description in _LOOKALIKES:
        if re.match(pattern, start):
            raise _not_a_model(name, description)
    if re.match(_DOCUMENT, start):
        raise _not_a_model(name, f"a document or picture, not a model. {_supported()}")
    raise _not_a_model(name, f"not a model file, or is corrupt from its start. {_supported()}")


def require_not_pointer(path: Path, name: str) -> None:
    pattern, description = _POINTER
    if re.match(pattern, head(path)):
        raise _not_a_model(name, description)


def kind_of(path: Path) -> str | None:
    return _recognise(path)[0]


def format_of(path: Path) -> Format | None:
    return _recognise(path)[1]


def head(path: Path, size: int = 2048) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _recognise(path: Path) -> tuple[str | None, Format | None]:
    """The longest match wins, as the first bytes of one format can spell another's signature."""
    start = head(path)
    if re.match(_ZIP_SIGNATURE, start):
        return ZIP, None
    by_length = {
        match.end(): (kind, model_format)
        for model_format in FORMATS.values()
        for kind, pattern in model_format.signatures
        if (match := re.match(pattern, start))
    }
    return by_length[max(by_length)] if by_length else (None, None)


def _not_a_model(name: str, description: str) -> StagecutError:
    return StagecutError("unsupported_file", f"'{name}' is {description}")


def _supported() -> str:
    *others, last = (each.known_as or each.label for each in FORMATS.values())
    return f"Stagecut reads {', '.join(others)} and {last} files."


def _locate(path: Path, name: str, within: Path | None, level: int) -> Found:
    if not path.is_dir():
        require_kind(path, name)
        if model_format := format_of(path):
            return Found(model_format.name, path)
        if level >= _MOST_ARCHIVE_LEVELS:
            raise limits.too_large(f"'{name}' nests", level + 1, _MOST_ARCHIVE_LEVELS, "archives")
        path, level = unpack(path, name, within), level + 1
    found = _only_model(path, name)
    if found.format == ZIP:
        found = _locate(found.path, name, within, level)
    return replace(found, folders=(path, *found.folders))


def _only_model(folder: Path, name: str) -> Found:
    """It may be a further archive."""
    files = files_in(folder)
    if any(path.name == "data.pkl" for path in files):
        raise _not_a_model(name, _PYTORCH)
    # A vocabulary may be a protocol buffer too.
    found = _as_one(_models_among([f for f in files if f.name.lower() not in layout.VOCABULARIES]))
    found = _with_checkpoints(found, files, name)
    if len(found) > 1:
        listed = [str(each.path.relative_to(folder)) for each in found if each.path != folder]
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
    suffixes = [layout.SUFFIX, *(suffix for each in FORMATS.values() for suffix in each.suffixes)]
    for path in files:
        if len(files) == 1 or path.suffix.lower() in suffixes:
            require_kind(path, f"{name}: {path.name}")
    raise _not_a_model(name, f"an archive or folder with no model in it. {_supported()}")


def _with_checkpoints(found: list[Found], files: list[Path], name: str) -> list[Found]:
    """A checkpoint is converted unless just one export of it is there."""
    # Beside one, an archive is a pickle of its weights or of training's state.
    others = (e for e in found if e.format != ZIP or e.path.suffix == ".keras")
    exports = _as_one([e for e in others if not e.path.name.startswith(layout.TENSORFLOW_WEIGHTS)])
    if folders := layout.folders_among(files, lambda file: file.endswith(layout.SUFFIX)):
        if len(exports) != 1:
            return [Found(CHECKPOINT, folder) for folder in folders]
        note = f"It uses '{exports[0].path.name}'. Move that away to convert the safetensors."
        return [replace(exports[0], note=note)]
    if not layout.folders_among(files, lambda file: file.startswith("pytorch_model")):
        return found
    if not exports:
        raise layout.only_pickles(name)
    return exports


def _as_one(found: list[Found]) -> list[Found]:
    """An encoder and a decoder are the graphs of one model."""
    pair = graphs.pair_among([each.path for each in found])
    first = [each for each in found if each.path in pair[:1]]
    return [replace(each, graphs=graphs.GRAPHS) for each in first] or found


def _models_among(files: list[Path]) -> list[Found]:
    formats = FORMATS.values()
    found = [Found(each.name, path) for each in formats for path in each.marked_models(files)]
    if found:
        return found
    for path in files:
        kind, model_format = _recognise(path)
        if model_format and model_format.is_whole(path):
            found.append(Found(model_format.name, path))
        # Sample arrays often travel with a model, and they are zips too.
        elif kind == ZIP and path.suffix.lower() != ".npz":
            found.append(Found(ZIP, path))
    return found or [model for each in formats for model in each.from_parts(files)]
