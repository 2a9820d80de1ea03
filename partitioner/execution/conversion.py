"""Converts a checkpoint in a child, once for each content."""

import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner import limits
from partitioner.deferred import Deferred
from partitioner.execution import caches
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.files import digest_of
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


def convert(checkpoint: Path, name: str, progress: Progress, out: Path | None) -> Path:
    """Into the new folder `out`, or else into the user's cache."""
    settings, weights = layout.files_of(checkpoint, name)
    size = sum(path.stat().st_size for path in weights)
    limits.check_model_size(name, size)
    if out:
        _convert(checkpoint, name, size, progress, out)
        return out
    progress.update(0, f"Reading {name}")
    content = [(file, _digest(path, progress)) for file, path in sorted(settings.items())]
    key = _CONVERTER_VERSION, content, sorted(_digest(path, progress) for path in weights)
    kept = caches.place("conversions", key)
    with caches.taking_turns(kept, progress):
        if not is_whole_conversion(kept):
            aside = kept.with_suffix(".partial")
            for folder in (kept, aside):
                shutil.rmtree(folder, ignore_errors=True)
            _convert(checkpoint, name, size, progress, aside)
            aside.rename(kept)
    return kept


def _digest(path: Path, progress: Progress) -> str:
    return digest_of([path], lambda _: progress.check())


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
