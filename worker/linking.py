"""A model's files as a folder of links, so that no job copies them."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.files import digest_of
from partitioner.progress import Progress
from webapp.library import server_files
from webapp.library.models import Part


def linked(parts: Sequence[Part], within: Path) -> Path:
    """A lone file is given as itself, since a folder is searched by stricter rules."""
    root = Path(tempfile.mkdtemp(prefix="model-", dir=within)) / "model"
    for part in parts:
        if not part.file.is_file():
            detail = f"The model's file '{part.path}' is missing from the data folder."
            raise StagecutError("file_gone", f"{detail} Import the model again.")
        link = root / part.path if len(parts) > 1 else root
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(part.file)
    return root


def stamp_of(path: Path) -> str:
    """A copy can keep the time of writing, but nothing can keep the time of change."""
    status = path.stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def require_unchanged(parts: Iterable[Part], progress: Progress) -> None:
    """For files in the server's folders. One that was only touched or restored is still good."""
    for part in (part for part in parts if part.location):
        if not (server_files.is_inside(part.file) and part.file.is_file()):
            raise changed(part, "is gone from the server's folders")
        if (stamp := stamp_of(part.file)) != part.stamp:
            progress.update(0, f"Checking that {part.path} is the same")
            is_as_long = part.file.stat().st_size == part.size
            if not is_as_long or digest_there(part, lambda _: progress.check()) != part.seen_sha256:
                raise changed(part)
            part.stamp = stamp
            Part.objects.filter(pk=part.pk).update(stamp=stamp)


def require_untouched(parts: Iterable[Part]) -> None:
    """Since they were last checked. In between, they may have held anything."""
    for part in (part for part in parts if part.location):
        if not part.file.is_file() or stamp_of(part.file) != part.stamp:
            raise changed(part, "was changed while this job ran")


def digest_there(part: Part, on_read: Callable[[int], None]) -> str:
    try:
        return digest_of([part.file], on_read)
    except (FileNotFoundError, PermissionError):
        raise changed(part, "can no longer be read") from None


def changed(part: Part, how: str = "has changed since the model was imported") -> StagecutError:
    return StagecutError(
        "file_changed",
        f"The file '{part.path}' {how}. Have it put back as it was, at '{part.location}', or "
        "import the model again.",
    )
