"""Puts a new bundle into a folder. Only an earlier bundle's own, unchanged files make way."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from partitioner.bundle.manifest import (
    MANIFEST_NAME,
    SAMPLE_NAME,
    listed_files,
    parse_manifest,
    sha256_of,
)
from partitioner.bundle.script import SCRIPT_NAME, SCRIPT_OPENING
from partitioner.errors import StagecutError, disk_full, is_disk_full
from partitioner.files import refuse_overwrite


@contextmanager
def bundle_folder(out: Path, read: Sequence[Path]) -> Iterator[Path]:
    """A folder whose files move to `out` if all goes well. None of `read` is ever replaced."""
    out = out.resolve()
    try:
        _make_way(out, (MANIFEST_NAME, SCRIPT_NAME), read)
        parent = next(folder for folder in (out, *out.parents) if folder.exists())
        aside = Path(tempfile.mkdtemp(prefix=".stagecut-", dir=parent))
    except OSError as error:
        if is_disk_full(error):
            raise disk_full(out) from None
        raise _unwritable(out, str(error.strerror)) from None
    try:
        yield aside
        # The manifest comes last, so a folder whose manifest matches is whole.
        names = sorted((path.name for path in aside.iterdir()), key=MANIFEST_NAME.__eq__)
        earlier = _make_way(out, names, read)
        out.mkdir(parents=True, exist_ok=True)
        for name in names:
            (aside / name).replace(out / name)
        for path in earlier:
            if path.name not in names:
                path.unlink()
    finally:
        shutil.rmtree(aside, ignore_errors=True)


def earlier_files(out: Path) -> list[Path]:
    """The files in `out` that a split wrote, and that nobody has changed since."""
    try:
        manifest = parse_manifest(out)
        listed = listed_files(manifest)
    except StagecutError:
        return []
    found = [out / name for name, digest in listed.items() if _has_digest(out / name, digest)]
    if "files" not in manifest:  # the first release did not list these two
        script = out / SCRIPT_NAME
        if script.is_file() and script.read_bytes().startswith(SCRIPT_OPENING.encode()):
            found.append(script)
        if (out / SAMPLE_NAME).is_file():
            found.append(out / SAMPLE_NAME)
    return [out / MANIFEST_NAME, *found]


def _has_digest(path: Path, digest: str) -> bool:
    return path.is_file() and sha256_of(path) == digest


def _make_way(out: Path, names: Iterable[str], read: Sequence[Path]) -> list[Path]:
    """Refuse if anything of the user's is in the way, and return what may go."""
    earlier, wanted = earlier_files(out), [out / name for name in names]
    refuse_overwrite([*earlier, *wanted], read)
    for path in wanted:
        if path not in earlier and (path.exists() or path.is_symlink()):
            why = "is not as a split left it" if earlier else "is not part of a bundle"
            raise _unwritable(out, f"its '{path.name}' {why}, and would be overwritten")
    return earlier


def _unwritable(out: Path, reason: str) -> StagecutError:
    return StagecutError("unwritable", f"Cannot write to '{out}': {reason}. Choose another folder.")
