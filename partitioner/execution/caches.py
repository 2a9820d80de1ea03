"""Folders that the command line and Python keep between runs."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from partitioner.errors import StagecutError
from partitioner.progress import Progress

_SETTING = "STAGECUT_CACHE_DIR"


def place(kind: str, key: object) -> Path:
    """The same for equal keys. Only the folder above it is made."""
    root = Path(os.environ.get(_SETTING) or platformdirs.user_cache_dir("stagecut"))
    folder = root.absolute() / kind
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        detail = f"Cannot use '{folder}': {error.strerror}. Set {_SETTING} to another folder."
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
