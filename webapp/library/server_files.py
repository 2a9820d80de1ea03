"""Models in the folders that the operator has named. They are read in place, and never written."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from django.conf import settings

from partitioner.errors import StagecutError
from partitioner.formats.archives import is_clutter
from webapp.api.text import readable


def roots() -> list[Path]:
    return [Path(name).expanduser().absolute() for name in settings.IMPORT_FOLDERS]


def is_inside(path: Path) -> bool:
    """Where its links lead counts. The data folder holds other users' files."""
    real = Path(os.path.realpath(path))
    is_named = any(real.is_relative_to(os.path.realpath(root)) for root in roots())
    return is_named and not real.is_relative_to(settings.DATA_DIR.resolve())


def find(text: str) -> Path:
    """What is outside gets the same answer as what is not there."""
    if not roots():
        raise StagecutError(
            "no_server_folders",
            "This server has no folders to import from. Upload the model, or ask an administrator "
            "to set STAGECUT_IMPORT_FOLDERS.",
        )
    path = Path(text)
    below = (path.relative_to(root) for root in roots() if path.is_relative_to(root))
    is_named = any(".." not in relative.parts for relative in below)
    if not (is_named and _is_offered(path)):
        raise StagecutError(
            "file_not_found",
            f"The server offers no file or folder '{text}', or may not read it. Give a whole path "
            f"within {' or '.join(map(str, roots()))}.",
        )
    return path


def _is_offered(path: Path) -> bool:
    return is_inside(path) and os.access(path, os.R_OK) and (path.is_file() or path.is_dir())


def _children(folder: Path) -> Iterator[Path]:
    """Without the hidden ones, as `.git` holds the weights once more."""
    for path in sorted(folder.iterdir()):
        if not path.name.startswith(".") and not is_clutter(PurePosixPath(path.name)):
            yield path


def entries(folder: Path) -> list[Path]:
    offered = (p for p in _children(folder) if p.name == readable(p.name) and _is_offered(p))
    return sorted(offered, key=lambda path: (path.is_file(), path.name.lower()))


def require_offered(path: Path) -> Path:
    """Leaving such a file out could give another model in silence."""
    if not _is_offered(path):
        raise StagecutError(
            "unsafe_file",
            f"'{path}' cannot be read, or is a link that leaves the server's folders for models. "
            "Ask an administrator to put the file itself there.",
        )
    return path


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:
        for path in map(require_offered, _children(folder)):
            yield from files_under(path, (*above, real)) if path.is_dir() else [path]
