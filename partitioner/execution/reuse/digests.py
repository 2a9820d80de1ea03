"""Short names for the content of files and values."""

import contextlib
import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

from partitioner import limits
from partitioner.execution import caches
from partitioner.files import cache_root, digest_of
from partitioner.progress import Progress

# Some disks keep times this coarsely, so a younger file may change again and look the same.
_SETTLED_SECONDS = 2
_LEAST_REMEMBERED_BYTES = 4 * 1024**2
_MOST_HASHED_BYTES = limits.GIB // 2


def signature(path: Path) -> tuple[int, ...]:
    """A program can put a file's time of modification back, but not its time of change."""
    stat = path.stat()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def of_file(path: Path, progress: Progress) -> str:
    """Its SHA-256. That of a large file is remembered until the file is touched."""
    before, is_settled = signature(path), _is_settled(path)
    note = cache_root() / caches.DIGESTS / of_value(before)
    with contextlib.suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", known := note.read_text()):
            return known
    digest = digest_of([path], lambda _: progress.check())
    is_worth_it = path.stat().st_size > _LEAST_REMEMBERED_BYTES and caches.most_bytes()
    if is_worth_it and is_settled and signature(path) == before:
        with contextlib.suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(digest)
    return digest


def identity(path: Path, progress: Progress) -> str:
    """Changes with the file's content. A very large one is not read, so a copy has another."""
    if path.stat().st_size <= _MOST_HASHED_BYTES:
        return of_file(path, progress)
    if not _is_settled(path):
        time.sleep(max(0, min(_SETTLED_SECONDS, _SETTLED_SECONDS - _age(path))))
    return of_value(signature(path))


def _age(path: Path) -> float:
    return time.time() - path.stat().st_ctime


def _is_settled(path: Path) -> bool:
    has_fine_times = path.stat().st_ctime_ns % 10_000_000
    return _age(path) > (0.05 if has_fine_times else _SETTLED_SECONDS)


def of_value(value: object) -> str:
    """Of plain data, which may hold arrays and dataclasses."""
    hashed = hashlib.sha256()
    for part in _parts(value):
        hashed.update(b"%d:" % len(part))
        hashed.update(part)
    return hashed.hexdigest()[:32]


def _parts(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype!r}{value.shape}".encode()
        if value.dtype.hasobject:
            yield from _parts(value.tolist())
        else:
            yield np.ascontiguousarray(value).reshape(-1).view("uint8").data
    elif is_dataclass(value):
        yield from _parts({field.name: getattr(value, field.name) for field in fields(value)})
    elif isinstance(value, Mapping):
        yield from _parts(list(value.items()))
    elif isinstance(value, list | tuple):
        yield b"[%d" % len(value)
        for item in value:
            yield from _parts(item)
    else:
        yield ascii(value).encode()
