"""Converts a checkpoint in a child, once for each content."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner import limits
from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.execution import caches
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.execution.reuse import digests, store, upkeep
from partitioner.formats.checkpoints import layout, require_extra
from partitioner.formats.sidecars import is_whole_conversion
from partitioner.progress import Progress

if TYPE_CHECKING:
    from partitioner.formats.checkpoints import converting
else:
    converting = Deferred("partitioner.formats.checkpoints.converting")

# Raise it when a checkpoint would convert differently, so that no kept conversion is used.
_CONVERTER_VERSION = 3
_SECONDS_PER_GIB = 300
# Whatever a configuration names, transformers fetches nothing.
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "0"}


def convert(checkpoint: Path, name: str, progress: Progress, out: Path) -> Path:
    """Into the new folder `out`."""
    _convert(checkpoint, name, _size(checkpoint, name), progress, out)
    return out


@contextmanager
def kept(checkpoint: Path, name: str, progress: Progress) -> Iterator[Path | None]:
    """Its conversion in the cache, which stays there meanwhile. None if that cannot take it."""
    size = _size(checkpoint, name)
    if not caches.most_bytes():
        yield None
        return
    progress.update(0, f"Reading {name}")
    settings, weights = layout.files_of(checkpoint, name)
    content = [(file, digests.of_file(path, progress)) for file, path in sorted(settings.items())]
    key = _CONVERTER_VERSION, content, sorted(digests.of_file(path, progress) for path in weights)
    with ExitStack() as held:
        try:
            folder: Path | None = _held(checkpoint, name, key, size, progress, held)
        except OSError:
            folder = None
        except StagecutError as error:
            if error.code not in ("unwritable", "disk_full"):
                raise
            folder = None
        yield folder


def _held(
    checkpoint: Path, name: str, key: object, size: int, progress: Progress, held: ExitStack
) -> Path:
    folder = caches.place(caches.CONVERSIONS, key)
    with suppress(FileNotFoundError):
        held.callback(os.close, upkeep.hold(folder))
        if is_whole_conversion(folder):
            store.mark_used(folder)
            return folder
    with caches.taking_turns(folder, progress):
        if not is_whole_conversion(folder):
            aside = folder.with_suffix(".partial")
            for each in (folder, aside):
                shutil.rmtree(each, ignore_errors=True)
            _convert(checkpoint, name, size, progress, aside)
            aside.rename(folder)
        held.callback(os.close, upkeep.hold(folder))
    upkeep.trim()
    return folder


def _size(checkpoint: Path, name: str) -> int:
    size = sum(path.stat().st_size for path in layout.files_of(checkpoint, name)[1])
    limits.check_model_size(name, size)
    return size


def _convert(checkpoint: Path, name: str, size: int, progress: Progress, out: Path) -> None:
    require_extra(name)
    limits.require_space(out, size, f"Converting '{name}'")
    progress.update(0, f"Starting PyTorch for {name}")
    out.mkdir()
    try:
        call(
            progress,
            f"Converting '{name}'",
            Task(_offline, checkpoint.absolute(), name, out.absolute()),
            memory_bytes=limits.IMPORT_BASE_MEMORY_BYTES
            + limits.IMPORT_MEMORY_PER_FILE_BYTE * size,
            seconds=limits.IMPORT_SECONDS + _SECONDS_PER_GIB * (size // limits.GIB),
        )
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        raise


def _offline(progress: Progress, checkpoint: Path, name: str, out: Path) -> None:
    os.environ.update(_OFFLINE)
    converting.convert(progress, checkpoint, name, out)
