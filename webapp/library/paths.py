"""The paths of a model's files, relative to its folder."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats.base import FORMATS
from partitioner.formats.checkpoints import layout
from webapp.api.text import readable

MOST_BYTES, _MOST_NAME_BYTES = 1000, 255


def clean(text: str) -> str:
    path = PurePosixPath(text.replace("\\", "/"))
    if text != readable(text) or not path.parts or path.is_absolute() or ".." in path.parts:
        raise StagecutError(
            "invalid_parameter",
            f"'{readable(text)[:200]}' is not a path within a model's folder. Write one such as "
            "onnx/model.onnx.",
        )
    too_long = any(len(name.encode()) > _MOST_NAME_BYTES for name in path.parts)
    if too_long or len(str(path).encode()) > MOST_BYTES:
        raise StagecutError("limit_exceeded", f"The path '{text[:200]}' is too long. Shorten it.")
    return str(path)


def require_count(count: int) -> None:
    if count > limits.MAX_ARCHIVE_ENTRIES:
        raise limits.too_large("The model has at least", count, limits.MAX_ARCHIVE_ENTRIES, "files")


def require_one_folder(paths: Sequence[str]) -> None:
    require_count(len(paths))
    taken = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
    for path in paths:
        if path in taken:
            raise StagecutError(
                "invalid_parameter", f"The path '{path}' is given twice. Give each file its own."
            )
        taken.add(path)


def main_file(paths: Sequence[str]) -> PurePosixPath:
    """For names only. Which file is the model is told by its content."""
    suffixes = (layout.SUFFIX, *(suffix for each in FORMATS.values() for suffix in each.suffixes))
    return PurePosixPath(next((p for p in paths if p.lower().endswith(suffixes)), paths[0]))


def local_name(paths: Sequence[str]) -> str:
    """What a command would call these files, where their sender has them."""
    tops, main = {path.partition("/")[0] for path in paths}, str(main_file(paths))
    if len(tops) == 1:
        return tops.pop()
    return main if all(path.startswith(main) for path in paths) else "."
