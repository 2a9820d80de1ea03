"""NumPy archives, unpacked to disk so that they can be read a batch at a time."""

import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from partitioner.data.table import StoredArray, Table, bad_data, contents_of, survey
from partitioner.errors import summarise
from partitioner.formats.archives import ZIP_FAULTS, members

_SURELY_NEEDED = re.compile(r"([a-z]+_)?(x|y|arr_|sample_weight)\d*(_train|_val|_valid|_test)?")


def read_npz(archive: zipfile.ZipFile, name: str, folder: Path) -> Table:
    arrays, left_out = list[StoredArray](), list[str]()
    files = members(archive, name)
    for index, (relative, info) in enumerate(files.items()):
        path = folder / f"array_{index}.npy"
        with archive.open(info) as packed, path.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked, 1 << 20)
        key = info.filename.removesuffix(".npy") if relative.suffix == ".npy" else relative.stem
        try:
            arrays.append(survey(key, path))
        except (ValueError, SyntaxError, EOFError) as error:
            # Loading Python objects would run code from the file, so they are never opened.
            has_objects = "object" in str(error)
            is_spare = not _SURELY_NEEDED.fullmatch(key.lower()) and len(left_out) + 1 < len(files)
            if has_objects and is_spare:
                left_out.append(f"the array '{key}', which holds Python objects")
                continue
            cause = "it holds Python objects" if has_objects else summarise(error, 100)
            raise bad_data(
                f"The array '{key}' in '{name}' cannot be read: {cause}. Save plain arrays of "
                "one shape with numpy.savez."
            ) from None
    return table_of_arrays(arrays, left_out)


def table_of_arrays(arrays: Sequence[StoredArray], left_out: Sequence[str] = ()) -> Table:
    rows = max((array.shape[0] for array in arrays if array.shape), default=0)
    contents = contents_of(rows, (array.name for array in arrays))
    contents["left_out"] += left_out
    return Table("npz", tuple(arrays), contents=contents)


def is_for_training(path: Path) -> bool:
    """An .npz file with a training part, or with pixels and their labels."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            if not names.keys() >= {"x", "y"}:
                return not names.keys().isdisjoint(("x_train", "train_x"))
            with archive.open(names["x"]) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
    except (OSError, RuntimeError, *ZIP_FAULTS):
        return False  # whoever reads its arrays says what is wrong
    return len(shape) > 2 and dtype == "uint8"
