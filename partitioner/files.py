"""Finds the cache, hashes and links files, and keeps a command from writing over what it reads."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import platformdirs

from partitioner.errors import StagecutError

PathLike = str | os.PathLike[str]
CACHE_SETTING = "STAGECUT_CACHE_DIR"
_CHUNK_BYTES = 1 << 20


def cache_root() -> Path:
    return Path(os.environ.get(CACHE_SETTING) or platformdirs.user_cache_dir("stagecut")).absolute()


def paths_among(values: Iterable[object]) -> list[Path]:
    """The files that some arguments name. They may also be arrays, built-in names or None."""
    named = (Path(value).expanduser() for value in values if isinstance(value, str | os.PathLike))
    return [path for path in named if os.path.exists(path)]  # noqa: PTH110  (any text may come)


def digest_of(paths: Iterable[Path], on_read: Callable[[int], None] | None = None) -> str:
    """Of the files as one. `on_read` hears of each further count of bytes, and may raise."""
    hashed = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                hashed.update(chunk)
                if on_read:
                    on_read(len(chunk))
    return hashed.hexdigest()


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        destination.hardlink_to(source)
    except OSError:  # another mount, or a network drive without hard links
        shutil.copyfile(source, destination)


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


def keras_destination(out: PathLike, read: Sequence[Path] = ()) -> Path:
    """`read` are the files that the result must not replace."""
    path = Path(out).absolute()
    refuse_overwrite([path], read)
    if path.suffix != ".keras" or path.is_dir():
        raise StagecutError(
            "invalid_parameter",
            f"Keras only loads the result by a name that ends in .keras, not '{out}'.",
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
