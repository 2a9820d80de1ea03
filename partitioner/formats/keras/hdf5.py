"""HDF5 files, opened only if they stay within themselves.

Datasets go by h5py's low-level ids, as its objects take longer to make than a small one to read.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5f, h5l, h5o, h5t

from partitioner import limits
from partitioner.formats.base import damaged, unsafe


@contextmanager
def open_hdf5(path: Path, name: str, is_checked: bool = False) -> Iterator[Any]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            if not is_checked:
                _check_contents(file, name, path.stat().st_size)
            yield file
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, IndexError) as error:
        raise damaged(name, "an HDF5 file", error) from None


def holds_architecture(path: Path, name: str) -> bool:
    with open_hdf5(path, name) as file:
        return "model_config" in file.attrs


def listed_group(file: Any) -> Any:
    """The group that lists its layers by name, or None for the layout of .keras files."""
    group = file.get("model_weights", file)
    return group if names(group, "layer_names") else None


def dataset_in(group: Any, path: str) -> h5d.DatasetID:
    return h5d.open(group.id, path.encode())


def contents(file: Any) -> list[tuple[str, h5d.DatasetID | None]]:
    """The path of every entry, with the dataset that it is, if it is one."""
    kinds: list[tuple[bytes, int]] = []
    h5o.visit(file.id, lambda path, about: kinds.append((path, about.type)), info=True)
    return [
        (path.decode(), h5d.open(file.id, path) if kind == h5o.TYPE_DATASET else None)
        for path, kind in kinds
    ]


def array_reader() -> Callable[[h5d.DatasetID], Any]:
    """Gives a dataset as a view of its mapped file, if it lies there as a plain array.

    Any other is read, which also finds compressed data that is corrupt.
    """
    mapped = cache(lambda filename: np.memmap(os.fsdecode(filename), np.uint8, "r"))

    def read(dataset: h5d.DatasetID) -> Any:
        start, stored, shape = dataset.get_offset(), dataset.get_type(), dataset.shape
        dtype = stored.dtype
        is_plain = dtype.kind in "fiuV" and dtype.isnative and shape and not dtype.hasobject
        if is_plain and start is not None and stored == h5t.py_create(dtype):
            size = math.prod(shape) * dtype.itemsize
            content = mapped(h5f.get_name(dataset))[start : start + size]
            if content.size == size:
                return content.view(dtype).reshape(shape)
        return np.asarray(h5py.Dataset(dataset))

    return read


def text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def names(group: Any, attribute: str) -> list[str]:
    """A list of names. Keras spreads a long one over numbered attributes."""
    attributes = group.attrs
    if attribute in attributes:
        return [text(item) for item in attributes[attribute]]
    found: list[str] = []
    part = 0
    while f"{attribute}{part}" in attributes:
        found += map(text, attributes[f"{attribute}{part}"])
        part += 1
    return found


def _check_contents(file: Any, name: str, packed_bytes: int) -> None:
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda path, link: links.append((path, link.type)), info=True)
    total = 0
    for path, kind in links:
        if kind != h5l.TYPE_HARD:
            raise unsafe(name, f"its entry '{text(path)}' is a link to somewhere else")
        item = h5o.open(file.id, path)
        if isinstance(item, h5d.DatasetID):
            storage, shape = item.get_create_plist(), item.shape
            if storage.get_external_count() > 0 or storage.get_layout() == h5d.VIRTUAL:
                raise unsafe(name, f"its entry '{text(path)}' keeps its data in another file")
            total += math.prod(shape) * item.dtype.itemsize if shape else 0
    limits.check_expanded_size(name, total, packed_bytes, limits.most_model_bytes())
