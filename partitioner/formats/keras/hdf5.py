"""HDF5 files, opened only if they stay within themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from partitioner import limits
from partitioner.formats.base import damaged, unsafe


@contextmanager
def open_hdf5(path: Path, name: str) -> Iterator[Any]:
    try:
        with h5py.File(path, "r", locking=False) as file:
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


def array_reader() -> Callable[[Any], Any]:
    """Gives a dataset as a view of its mapped file, if it lies there as a plain array.

    Any other is read, which also finds compressed data that is corrupt.
    """
    mapped = cache(lambda filename: np.memmap(filename, np.uint8, "r"))

    def read(dataset: Any) -> Any:
        start, dtype = dataset.id.get_offset(), dataset.dtype
        is_plain = dtype.kind in "fiuV" and dtype.isnative and dataset.shape and not dtype.hasobject
        if is_plain and start is not None and dataset.id.get_type() == h5py.h5t.py_create(dtype):
            content = mapped(dataset.file.filename)[start : start + dataset.nbytes]
            if content.size == dataset.nbytes:
                return content.view(dtype).reshape(dataset.shape)
        return np.asarray(dataset)

    return read


def text(value: Any) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def names(group: Any, attribute: str) -> list[str]:
    """A list of names. Keras spreads a long one over numbered attributes."""
    if attribute in group.attrs:
        return [text(item) for item in group.attrs[attribute]]
    found: list[str] = []
    part = 0
    while f"{attribute}{part}" in group.attrs:
        found += map(text, group.attrs[f"{attribute}{part}"])
        part += 1
    return found


def _check_contents(file: Any, name: str, packed_bytes: int) -> None:
    links: list[tuple[str, Any]] = []
    file.visititems_links(lambda path, link: links.append((path, link)))
    total = 0
    for path, link in links:
        if not isinstance(link, h5py.HardLink):
            raise unsafe(name, f"its entry '{path}' is a link to somewhere else")
        item = file[path]
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise unsafe(name, f"its entry '{path}' keeps its data in another file")
            total += item.nbytes if item.shape else 0
    limits.check_expanded_size(name, total, packed_bytes, limits.most_model_bytes())
