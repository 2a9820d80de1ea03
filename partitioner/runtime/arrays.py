"""Arrays as stages take them, and as files and channels hold them."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

# Arrays by tensor id.
Feeds = dict[str, NDArray[Any]]


def as_dtype(value: Any, dtype: str) -> Any:
    return np.asarray(value, dtype=object if dtype == "string" else dtype)


def type_name(array: Any) -> str:
    """How a message names an array's type. Only the long form has the length of a text."""
    return str(array.dtype.str if array.dtype.kind in "SU" else array.dtype.name)


def save_arrays(path: Path | IO[bytes], arrays: Mapping[str, Any]) -> None:
    """Like numpy.savez, for any names and without pickling."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array), allow_pickle=False)


def storable(array: Any) -> Any:
    array = np.asarray(array)
    if array.dtype == object:
        texts = [item.encode() if isinstance(item, str) else item for item in array.ravel()]
        return np.array(texts, dtype=bytes).reshape(array.shape)
    if array.dtype.type.__module__ == "ml_dtypes":  # .npy files cannot name these types
        return array.astype("int8" if "int" in array.dtype.name else "float32")
    return array
