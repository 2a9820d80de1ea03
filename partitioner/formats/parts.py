"""The files that make up a model, found without loading a framework."""

import mmap
import re
from pathlib import Path

from partitioner.formats.archives import child_named
from partitioner.formats.detect import kind_of

# How a protocol buffer stores the entry that names an ONNX tensor's external file.
_EXTERNAL_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?)([\x00-\x7f])")
_SHARD_NAME = re.compile(rb'"([^"]+\.weights\.h5)"')


def model_files(path: Path) -> list[Path]:
    if path.is_dir():
        return _files_of_folder(path)
    kind = kind_of(path) if path.is_file() else None
    if kind == "saved_model":
        return [path, *_files_in(path.parent / "variables"), *_files_in(path.parent / "assets")]
    if kind == "onnx":
        return [path, *_beside(path, _external_locations(path))]
    if kind == "json":
        return [path, *_beside(path, set(_SHARD_NAME.findall(path.read_bytes())))]
    return [path]


def find_beside(folder: Path, location: str) -> Path | None:
    """The file that a model names, even with the capitals and slashes of Windows."""
    found: Path | None = folder
    for part in filter(None, location.replace("\\", "/").split("/")):
        found = found and child_named(found, part)
    return found if found and found.is_file() else None


def _files_of_folder(folder: Path) -> list[Path]:
    files = _files_in(folder)
    if saved := [path for path in files if path.name.lower().startswith("saved_model.pb")]:
        parts = (saved[0].parent / name for name in ("variables", "assets"))
        return [*saved, *(path for part in parts for path in _files_in(part))]
    # A plan or a trace may well be kept beside a model.
    return [path for path in files if path.suffix != ".json" or _describes_model(path)]


def _describes_model(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb'"(class_name|keras_version|weight_map)"', file.read(4096)))


def _files_in(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file()]


def _external_locations(path: Path) -> set[bytes]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        locations = set()
        for match in _EXTERNAL_LOCATION.finditer(content):
            low, high = match.groups()
            length = (low[0] & 0x7F) + (high[0] << 7) if low else high[0]
            locations.add(content[match.end() : match.end() + length])
        return locations


def _beside(path: Path, names: set[bytes]) -> list[Path]:
    texts = (name.decode(errors="replace") for name in sorted(names))
    found = (find_beside(path.parent, text) for text in texts if ".." not in Path(text).parts)
    return [part for part in found if part]
