"""Entries: folders of files with some facts. One is whole or absent, and never trusted unchecked.

No failure of the cache's disk is raised. The work is then simply done again.
"""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner import limits
from partitioner.execution import caches
from partitioner.execution.reuse import digests
from partitioner.files import cache_root, digest_of, link_or_copy
from partitioner.progress import Progress

ASIDE = ".aside-"
_RECORD, _VERSION = "entry.json", 1
# The work itself needs the disk more.
_SPARE_BYTES = limits.GIB


@dataclass(frozen=True)
class Entry:
    """`files` are digests by name."""

    folder: Path
    facts: Any
    files: dict[str, str]

    def take(self, places: Mapping[str, Path], may_link: bool, progress: Progress) -> bool:
        """Puts its files in these places. One that a user may edit must be no link."""
        try:
            for name, path in places.items():
                (link_or_copy if may_link else copy)(self.folder / name, path)
                if digest_of([path], lambda _: progress.check()) != self.files[name]:
                    discard(self.folder)
                    break
            else:
                return True
        except FileNotFoundError:
            discard(self.folder)
        except OSError:
            pass
        for path in places.values():
            path.unlink(missing_ok=True)
        return False


def find(folder: Path) -> Entry | None:
    try:
        stored = json.loads((folder / _RECORD).read_bytes())
        text = stored["content"]
        if (stored["version"], stored["digest"]) != (_VERSION, digests.of_value(text)):
            raise ValueError("It is damaged.")
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        discard(folder)
        return None
    except OSError:
        return None
    mark_used(folder)
    return Entry(folder, **json.loads(text))


def mark_used(folder: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(folder)


def may_hold(size: int) -> bool:
    """One entry may not push out all the others."""
    return size < caches.most_bytes() / 2


def _has_room(size: int) -> bool:
    existing = next(filter(os.path.exists, (cache_root(), *cache_root().parents)))
    return may_hold(size) and size + _SPARE_BYTES < shutil.disk_usage(existing).free


def keep(
    folder: Path,
    facts: object,
    files: Mapping[str, Path],
    may_link: bool = False,
    known: Mapping[str, str] | None = None,
) -> bool:
    """`known` are the digests of `files`. Of two processes, the first one's entry stays."""
    aside = folder.with_name(f"{ASIDE}{uuid.uuid4().hex}")
    try:
        if not _has_room(sum(path.stat().st_size for path in files.values())):
            return False
        # Weights and samples may be private.
        (cache_root() / caches.MODELS).mkdir(0o770, parents=True, exist_ok=True)
        aside.mkdir(parents=True)
        for name, path in files.items():
            (link_or_copy if may_link else copy)(path, aside / name)
        listed = known or {name: digest_of([aside / name]) for name in files}
        text = json.dumps({"facts": facts, "files": listed})
        record = {"version": _VERSION, "digest": digests.of_value(text), "content": text}
        (aside / _RECORD).write_text(json.dumps(record))
        aside.rename(folder)
    except OSError:
        return False
    finally:
        shutil.rmtree(aside, ignore_errors=True)
    return True


def discard(folder: Path) -> None:
    """It is renamed first, so nobody finds half of it."""
    with contextlib.suppress(OSError):
        aside = folder.rename(folder.with_name(f"{ASIDE}{uuid.uuid4().hex}"))
        shutil.rmtree(aside, ignore_errors=True)


def copy(source: Path, destination: Path) -> None:
    """Btrfs, XFS and ZFS then share the blocks until one of the files changes."""
    with contextlib.suppress(OSError, AttributeError):  # across disks, or not on Linux
        with source.open("rb") as old, destination.open("wb") as new:
            while os.copy_file_range(old.fileno(), new.fileno(), limits.GIB):
                pass
        if destination.stat().st_size == source.stat().st_size:
            return
    shutil.copyfile(source, destination)
