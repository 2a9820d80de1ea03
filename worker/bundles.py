"""The bundles that this worker keeps open, so that a follow-up finds its model and its cache.

They go by their partition, and only its owner can talk to that. So no cache is ever shared.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from django.conf import settings

import partitioner
from partitioner.execution.headroom import headroom
from partitioner.progress import Progress
from webapp.jobs.models import BUNDLE_NAME, Artifact
from worker import artifacts

_POLL_SECONDS = 0.1
# Closing bundles that hold less than this share of the free memory would gain a job little.
_NEGLIGIBLE_SHARE = 0.25
# ONNX Runtime may hold a stage's weights twice as it loads them.
_MEMORY_PER_FILE_BYTE = 2


@dataclass
class _Kept:
    bundle: partitioner.OpenBundle | None = None
    opening: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    used_at: float = 0.0

    def memory_bytes(self) -> int:
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.bundle and not self.bundle.closed:
                return int(psutil.Process(self.bundle.pid).memory_info().rss)
        return 0


_lock = threading.Lock()
_kept: dict[int, _Kept] = {}


@contextlib.contextmanager
def using(zipped: Artifact, folder: Path, progress: Progress) -> Iterator[partitioner.OpenBundle]:
    """It may be unpacked into `folder`, which it does not need once its stages are loaded."""
    _until(lambda: _reserve(zipped), progress, "Waiting for other models to finish their replies")
    kept = _kept[zipped.job_id]
    try:
        _until(lambda: kept.opening.acquire(blocking=False), progress, "Loading the stages")
        try:
            if kept.bundle is None or kept.bundle.closed:
                artifacts.unpack(zipped, folder)
                kept.bundle = partitioner.open_bundle(folder, progress=progress)
        finally:
            kept.opening.release()
        yield kept.bundle
    finally:
        with _lock:
            kept.users, kept.used_at = kept.users - 1, time.monotonic()


def replies_of(partition: int) -> int:
    """While its bundle is being used."""
    return _kept[partition].users


def _until(attempt: Callable[[], bool], progress: Progress, message: str) -> None:
    if attempt():
        return
    progress.update(0, message)
    while not attempt():
        progress.check()
        time.sleep(_POLL_SECONDS)


def _reserve(zipped: Artifact) -> bool:
    def is_full() -> bool:
        return len(_kept) >= settings.OPEN_BUNDLES

    with _lock:
        if zipped.job_id not in _kept:
            needed = _MEMORY_PER_FILE_BYTE * zipped.size
            _close_idle(lambda _: is_full() or headroom().total < needed)
            if is_full():
                return False
        _kept.setdefault(zipped.job_id, _Kept()).users += 1
        return True


def _close_idle(should_go: Callable[[int], bool]) -> None:
    """The least recently used one is asked about first."""
    for partition, kept in sorted(_kept.items(), key=lambda item: item[1].used_at):
        if not kept.users and should_go(partition):
            del _kept[partition]
            if kept.bundle:
                kept.bundle.close()


def close_idle() -> None:
    with _lock:
        _close_idle(lambda _: True)


def give_way() -> None:
    """To another kind of job, which may need any amount of memory."""

    def is_in_the_way(_: int) -> bool:
        held = sum(kept.memory_bytes() for kept in _kept.values())
        return held > _NEGLIGIBLE_SHARE * headroom().total

    with _lock:
        _close_idle(is_in_the_way)


def close_unwanted() -> None:
    """Those that have long been idle, and those whose download has been deleted."""
    if not (asked := set(_kept)):
        return
    left = Artifact.objects.filter(job__in=asked, name=BUNDLE_NAME).values_list("job", flat=True)
    gone, long_ago = asked - set(left), time.monotonic() - settings.OPEN_BUNDLE_SECONDS
    with _lock:
        _close_idle(lambda partition: partition in gone or _kept[partition].used_at < long_ago)
