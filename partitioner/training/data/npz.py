"""NumPy archives, unpacked to disk so that they can be read a batch at a time."""

import shutil
import zipfile
from pathlib import Path

from partitioner.errors import summarise
from partitioner.formats.archives import members
from partitioner.training.data.table import Table, bad_data, survey


def read_npz(archive: zipfile.ZipFile, name: str, folder: Path) -> Table:
    columns = []
    for index, (relative, info) in enumerate(members(archive, name).items()):
        path = folder / f"array_{index}.npy"
        with archive.open(info) as packed, path.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked, 1 << 20)
        key = info.filename.removesuffix(".npy") if relative.suffix == ".npy" else relative.stem
        try:
            columns.append(survey(key, path))
        except (ValueError, SyntaxError, EOFError) as error:
            cause = "it holds Python objects" if "object" in str(error) else summarise(error, 100)
            raise bad_data(
                f"The array '{key}' in '{name}' cannot be read: {cause}. Save plain arrays of "
                "one shape with numpy.savez."
            ) from None
    return Table("npz", tuple(columns))
