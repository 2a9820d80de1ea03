"""Counts what the cache holds, and drops it: by age, by its holder, or all of it."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from typing_extensions import TypedDict

from partitioner.execution import caches
from partitioner.execution.reuse import store
from partitioner.files import cache_root
from partitioner.formats.base import Holder

# Entries of the last kind were made with a user's samples, as calibrated stages are.
STAGE, REFERENCE, GRAPH, ZOO, CALIBRATED = "stage", "reference", "graph", "zoo", "calibrated"
_CHECKPOINT = "checkpoint"
_LABELS = {
    STAGE: "Converted stages",
    REFERENCE: "References",
    GRAPH: "Graphs",
    ZOO: "Built-in models",
    _CHECKPOINT: "Converted checkpoints",
}
_MARK = "held-by-"
_ABANDONED_SECONDS = 12 * 3600
_MOST_DIGESTS = 2000


class CachedKind(TypedDict):
    kind: str
    label: str
    entries: int
    bytes: int


class CacheUse(TypedDict):
    """`freed_bytes` is what has just been cleared. A limit of 0 means that the cache is off."""

    folder: str
    bytes: int
    limit_bytes: int
    kinds: list[CachedKind]
    freed_bytes: int


class _Kept(NamedTuple):
    used_at: float
    folder: Path
    kind: str
    size: int


def folder_of(holder: Holder | None) -> Path:
    """Accounts share nothing, as a quick answer would tell that another has the same model."""
    return cache_root() / caches.MODELS / (f"account-{holder.account}" if holder else "own")


def mark_of(model_folder: Path, holder: Holder) -> Path:
    return model_folder / f"{_MARK}{holder.model}"


def holders() -> set[Holder]:
    marks = (cache_root() / caches.MODELS).glob(f"account-*/*/{_MARK}*")
    return {Holder(_number(mark.parents[1]), _number(mark)) for mark in marks}


def _number(path: Path) -> int:
    return int(path.name.rpartition("-")[2])


def forget(holder: Holder) -> None:
    """What was made from its files goes, unless another of the account's models has them too."""
    for folder in _within(folder_of(holder)):
        with contextlib.suppress(OSError):
            mark_of(folder, holder).unlink(missing_ok=True)
            if not any(folder.glob(f"{_MARK}*")):
                store.discard(folder)


def forget_account(account: int) -> None:
    shutil.rmtree(folder_of(Holder(account, 0)), ignore_errors=True)


def forget_samples(account: int) -> None:
    """All that the account's samples may have gone into."""
    for folder in _within(folder_of(Holder(account, 0))):
        for entry in _within(folder):
            if entry.name.startswith((REFERENCE, CALIBRATED, store.ASIDE)):
                store.discard(entry)


def describe() -> CacheUse:
    """What the cache of converted stages, references and graphs holds, and its bound."""
    kept, kinds = list(_all_kept()), []
    for kind, label in _LABELS.items():
        sizes = [each.size for each in kept if each.kind == kind]
        kinds.append(CachedKind(kind=kind, label=label, entries=len(sizes), bytes=sum(sizes)))
    return CacheUse(
        folder=str(cache_root()),
        bytes=sum(each.size for each in kept),
        limit_bytes=caches.most_bytes(),
        kinds=kinds,
        freed_bytes=0,
    )


def clear() -> CacheUse:
    """Empty the cache. A converted checkpoint stays while a process has it loaded."""
    caches.most_bytes()  # a bad setting is refused before anything goes
    freed = sum(each.size for each in list(_all_kept()) if _drop(each))
    # A writer that is still alive keeps nothing, and goes on.
    for folder in (*_model_folders(), *_entries()):
        if folder.name.startswith(store.ASIDE):
            store.discard(folder)
    _sweep(most_digests=0)
    return {**describe(), "freed_bytes": freed}


def trim() -> None:
    """The least recently used go first."""
    kept = sorted(_all_kept())
    excess = sum(each.size for each in kept) - caches.most_bytes()
    for each in kept:
        if excess > 0 and _drop(each):
            excess -= each.size
    _sweep(_MOST_DIGESTS)


def hold(folder: Path) -> int:
    """Nothing drops the folder until this descriptor is closed."""
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # a disk without locks, where `_drop` gets none either
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def _drop(kept: _Kept) -> bool:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        if kept.kind == _CHECKPOINT:
            descriptor = os.open(kept.folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        store.discard(kept.folder)
    return not kept.folder.exists()


def _within(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []


def _model_folders() -> list[Path]:
    return [model for owner in _within(cache_root() / caches.MODELS) for model in _within(owner)]


def _entries() -> list[Path]:
    return [entry for model in _model_folders() for entry in _within(model)]


def _all_kept() -> Iterator[_Kept]:
    kinds = {each: each.name.partition("-")[0].replace(CALIBRATED, STAGE) for each in _entries()}
    conversions = _within(cache_root() / caches.CONVERSIONS)
    kinds |= {folder: _CHECKPOINT for folder in conversions if "." not in folder.name}
    for folder, kind in kinds.items():
        with contextlib.suppress(OSError):
            if kind in _LABELS:
                size = sum(path.stat().st_size for path in folder.rglob("*"))
                yield _Kept(folder.stat().st_mtime, folder, kind, size)


def _sweep(most_digests: int) -> None:
    """Removes what killed processes have left, folders without entries, and old digests."""
    models, root = set(_model_folders()), cache_root()
    inner = (path for folder in (*models, root / caches.CONVERSIONS) for path in _within(folder))
    for path in (*inner, *models):
        with contextlib.suppress(OSError):
            is_empty = path in models and all(p.name.startswith(_MARK) for p in path.iterdir())
            is_left = is_empty or path.name.startswith(store.ASIDE) or path.suffix == ".partial"
            if is_left and time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)
    if len(notes := _within(root / caches.DIGESTS)) > most_digests:
        with contextlib.suppress(OSError):
            for note in sorted(notes, key=os.path.getmtime)[: len(notes) - most_digests // 2]:
                note.unlink()
