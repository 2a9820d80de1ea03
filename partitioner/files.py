"""Keeps a command from writing over what it reads."""

import os
from collections.abc import Iterable
from pathlib import Path

from partitioner.errors import StagecutError


def paths_among(values: Iterable[object]) -> list[Path]:
    """The files that some arguments name. They may also be arrays, built-in names or None."""
    named = (Path(value).expanduser() for value in values if isinstance(value, str | os.PathLike))
    return [path for path in named if os.path.exists(path)]  # noqa: PTH110  (any text may come)


def refuse_overwrite(written: Iterable[Path], read: Iterable[Path]) -> None:
    """Files are compared, not names, so a link or another spelling hides nothing."""
    sources = [path for path in read if path.is_file()]
    for destination in filter(Path.is_file, written):
        for source in filter(destination.samefile, sources):
            same = "" if source.absolute() == destination.absolute() else f" as '{source}'"
            raise StagecutError(
                "unwritable",
                f"'{destination}' would be overwritten, and this command reads it{same}. Choose "
                "another name for the output.",
            )
