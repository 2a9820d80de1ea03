"""The files that make up a model, found without loading a framework."""

from collections.abc import Iterable
from pathlib import Path

from partitioner.formats.archives import child_named, files_in
from partitioner.formats.base import FORMATS
from partitioner.formats.checkpoints import layout
from partitioner.formats.detect import format_of, head


def model_files(path: Path) -> list[Path]:
    if path.is_dir():
        return _files_of_folder(path)
    model_format = format_of(path) if path.is_file() else None
    return [path, *model_format.companions(path)] if model_format else [path]


def find_beside(folder: Path, location: str) -> Path | None:
    """The file that a model names, even with the capitals and slashes of Windows."""
    found: Path | None = folder
    for part in filter(None, location.replace("\\", "/").split("/")):
        found = found and child_named(found, part)
    return found if found and found.is_file() else None


def files_beside(path: Path, names: Iterable[bytes]) -> list[Path]:
    """Of the files that the model at `path` names, those that exist within its folder."""
    texts = (name.decode(errors="replace") for name in sorted(set(names)))
    found = (find_beside(path.parent, text) for text in texts if ".." not in Path(text).parts)
    return [part for part in found if part]


def _files_of_folder(folder: Path) -> list[Path]:
    files = files_in(folder)
    for model_format in FORMATS.values():
        if marked := [path for path in model_format.marked_models(files) if path.is_file()]:
            return [*marked, *model_format.companions(marked[0])]
    # A plan or a trace may well be kept beside a model.
    return [path for path in files if path.suffix != ".json" or _is_of_model(path, folder)]


def _is_of_model(path: Path, folder: Path) -> bool:
    if "assets" in (part.lower() for part in path.relative_to(folder).parts):
        return True
    if layout.is_setting(path.name) or path.name.lower() == layout.INDEX:
        return True
    start = head(path, 4096).replace(b"\0", b"")  # it may be UTF-16
    keys = (key for model_format in FORMATS.values() for key in model_format.json_keys)
    return any(f'"{key}"'.encode() in start for key in keys)
