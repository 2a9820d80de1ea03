"""Puts a new bundle into a folder. Only an earlier bundle's own, unchanged files make way."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from partitioner.errors import StagecutError, disk_full, is_disk_full
from partitioner.execution.bundle.manifest import (
    MANIFEST_NAME,
    SAMPLE_NAME,
    Manifest,
    listed_files,
    parse_manifest,
    sha256_of,
)
from partitioner.execution.bundle.standalone import (
    REQUIREMENTS_NAME,
    RUNTIME_NAME,
    SCRIPT_NAME,
    copied_files,
)
from partitioner.files import refuse_overwrite
from partitioner.progress import Progress


@contextmanager
def bundle_folder(out: Path, read: Sequence[Path], progress: Progress) -> Iterator[Path]:
    """A folder whose files move to `out` if all goes well. None of `read` is ever replaced."""
    out = out.resolve()
    try:
        _make_way(out, (MANIFEST_NAME, *copied_files()), read)
        parent = next(folder for folder in (out, *out.parents) if folder.exists())
        aside = Path(tempfile.mkdtemp(prefix=".stagecut-", dir=parent))
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(out) from None
        raise _unwritable(out, str(error.strerror)) from None
    try:
        yield aside
        # The manifest comes last, so a folder whose manifest matches is whole.
        written = (str(path.relative_to(aside)) for path in aside.rglob("*") if path.is_file())
        names = sorted(written, key=MANIFEST_NAME.__eq__)
        earlier, unlisted = _make_way(out, names, read)
        for path in unlisted:
            kept = path.rename(_set_aside(path))
            progress.notice(f"The earlier {path.name} is kept as {kept.name}.")
        for name in names:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            (aside / name).replace(out / name)
        for path in {*earlier} - {out / name for name in names}:
            path.unlink()
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def requirements_name(out: Path, progress: Progress) -> str:
    """A project's folder often has a requirements.txt of its own, which stays as it is."""
    try:
        _make_way(out.resolve(), [REQUIREMENTS_NAME], ())
    except StagecutError:
        name = f"{RUNTIME_NAME}/{REQUIREMENTS_NAME}"
        progress.notice(f"The folder has its own {REQUIREMENTS_NAME}, so the bundle's is {name}.")
        return name
    return REQUIREMENTS_NAME


def _make_way(
    out: Path, names: Iterable[str], read: Sequence[Path]
) -> tuple[list[Path], list[Path]]:
    """Refuse if anything of the user's is in the way. Return what may go, and what to set aside."""
    try:
        manifest = parse_manifest(out)
    except StagecutError:
        manifest = None
    earlier = _unchanged_files(out, manifest) if manifest else []
    wanted = [out / name for name in names]
    refuse_overwrite([*earlier, *wanted], read)
    in_the_way = [path for path in wanted if path not in earlier and os.path.lexists(path)]
    folders = {path.parent for path in wanted} - {out}
    in_the_way += [path for path in folders if path.is_symlink() or path.is_file()]
    # The first release wrote these two without digests, so nothing shows whether they were edited.
    unlisted = (SCRIPT_NAME, SAMPLE_NAME) if manifest and "files" not in manifest else ()
    for path in in_the_way:
        name = str(path.relative_to(out))
        if name not in unlisted or os.path.lexists(_set_aside(path)):
            why = "is not as a split left it" if earlier else "is not part of a bundle"
            raise _unwritable(out, f"its '{name}' {why}, and would be overwritten")
    return earlier, in_the_way


def _unchanged_files(out: Path, manifest: Manifest) -> list[Path]:
    digests = {out / name: digest for name, digest in listed_files(manifest).items()}
    # A linked folder leads out of the bundle.
    inside = [path for path in digests if path.is_file() and path.parent == path.parent.resolve()]
    unchanged = (path for path in inside if sha256_of(path) == digests[path])
    return [out / MANIFEST_NAME, *unchanged]


def _set_aside(path: Path) -> Path:
    return path.with_name(f"{path.name}.old")


def _unwritable(out: Path, reason: str) -> StagecutError:
    return StagecutError("unwritable", f"Cannot write to '{out}': {reason}. Choose another folder.")
