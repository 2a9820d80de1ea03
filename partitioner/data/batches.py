"""Batches from arrays on disk. Each process reads its own rows, and a seed keeps them in step."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.data.binding import Feed, Part
from partitioner.runtime.arrays import as_dtype

# Pages of larger files are handed back after each read, so memory does not follow their size.
_RESIDENT_BYTES = 32 * 1024**2


def epoch_order(part: Part, shuffle: bool, seed: int, epoch: int) -> Any:
    return np.random.default_rng([seed, epoch]).permutation(part.rows) if shuffle else part.rows


def in_batches(rows: Any, size: int) -> list[Any]:
    return np.split(rows, range(size, len(rows), size))


def share_out(rows: Any, replicas: int, micro_batches: int) -> list[list[Any]]:
    """Each replica's micro-batches. Every row is in one of them, and none is empty."""
    shares = np.array_split(rows, replicas)
    return [np.array_split(s, min(micro_batches, len(s))) if len(s) else [] for s in shares]


def row_labels(feed: Feed, folder: Path) -> Any:
    """Each row's class or number, or None where a row has several labels."""
    labels = np.load(folder / feed.file, mmap_mode="r")
    if labels[0].size == 1:
        values = labels.ravel()
    elif labels.ndim == 2 and np.allclose(labels[:1000].sum(axis=1), 1):
        values = labels.argmax(axis=1)
    else:
        return None
    return np.asarray(values[np.load(folder / feed.order)] if feed.order else values, "float64")


class Reader:
    def __init__(self, folder: Path, seed: int) -> None:
        self._folder, self._seed = folder, seed
        self._arrays: dict[str, Any] = {}

    def read(self, feed: Feed, rows: Any, epoch: int | None) -> Any:
        """With an epoch, images are augmented, in a way that depends only on it and the row."""
        array = self._mapped(feed.file)
        if feed.order:
            rows = self._mapped(feed.order)[rows]
        batch = np.asarray(array[rows]).reshape(len(rows), *feed.shape)
        if array.nbytes > _RESIDENT_BYTES:
            array.base.madvise(mmap.MADV_DONTNEED)
        if feed.argmax:
            batch = batch.argmax(axis=-1)
        if feed.renumber:
            batch = np.take(feed.renumber, batch.astype(int))
        if feed.one_hot:
            batch = batch.astype(int)[..., None] == np.arange(feed.one_hot)
        if feed.crop or (feed.flip and epoch is not None):
            images = zip(batch, rows, strict=True)
            batch = np.stack([self._augment(feed, image, row, epoch) for image, row in images])
        batch = feed.scaling(batch, feed.dtype) if feed.scaling else as_dtype(batch, feed.dtype)
        return np.ascontiguousarray(np.moveaxis(batch, -1, 1)) if feed.channels_first else batch

    def _mapped(self, file: str) -> Any:
        if file not in self._arrays:
            self._arrays[file] = np.load(self._folder / file, mmap_mode="r")
        return self._arrays[file]

    def _augment(self, feed: Feed, image: Any, row: int, epoch: int | None) -> Any:
        height, width = feed.crop or image.shape[:2]
        slack = np.array(image.shape[:2]) - (height, width)
        (top, left), mirrored = slack // 2, False
        if epoch is not None:
            random = np.random.default_rng([self._seed, epoch, row])
            top, left = random.integers(slack + 1)
            mirrored = feed.flip and random.random() < 0.5
        cropped = image[top : top + height, left : left + width]
        return cropped[:, ::-1] if mirrored else cropped
