"""The folder that is kept between runs, and the bound on its size."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.files import CACHE_SETTING, cache_root
from partitioner.progress import Progress

SIZE_SETTING = "STAGECUT_CACHE_GIB"
_DEFAULT_GIB = 20
MODELS, CONVERSIONS, DIGESTS = "models", "conversions", "digests"


def most_bytes() -> int:
    """With 0, nothing is kept or reused."""
    text = os.environ.get(SIZE_SETTING) or str(_DEFAULT_GIB)
    try:
        if float(text) >= 0:
            return int(float(text) * limits.GIB)
    except (ValueError, OverflowError):
        pass
    raise StagecutError(
        "invalid_parameter",
        f"{SIZE_SETTING} is '{text}'. Set it to a number of GiB, or to 0 for no cache.",
    )


def place(kind: str, key: object) -> Path:
    """The same for equal keys. Only the folder above it is made."""
    folder = cache_root() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        detail = f"Cannot use '{folder}': {error.strerror}. Set {CACHE_SETTING} to another folder."
        raise StagecutError("unwritable", detail) from None
    return folder / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


@contextmanager
def taking_turns(path: Path, progress: Progress) -> Iterator[None]:
    """One process at a time. The wait can be cancelled."""
    lock = FileLock(path.with_suffix(".lock"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            progress.update(0, "Waiting for another process, which works on the same model")
            progress.check()
    try:
        yield
    finally:
        lock.release()
