"""From whatever a user gives as data to a table on disk. Files are known by their content."""

import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError
from partitioner.formats.archives import ZIP_FAULTS, check_expansion, members
from partitioner.formats.base import damaged
from partitioner.graph.graph import Graph
from partitioner.progress import Progress
from partitioner.training.data.builtin import BUILTINS, SYNTHETIC, make_synthetic, read_builtin
from partitioner.training.data.csv_table import read_csv
from partitioner.training.data.images import ImageShape, read_images
from partitioner.training.data.npz import read_npz
from partitioner.training.data.table import Table, bad_data, store_arrays, survey
from partitioner.training.fit import Fit
from partitioner.wording import name_some, suggest

Data = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any]


def read_data(
    data: Data,
    folder: Path,
    graph: Graph,
    fit: Fit,
    progress: Progress,
    group_column: str | None = None,
) -> Table:
    """`group_column` is a column of a CSV file to keep as an array of its own."""
    if isinstance(data, Mapping):
        return Table("npz", store_arrays(data, folder))
    if not isinstance(data, str | os.PathLike):
        flat = [a for part in data for a in (part if isinstance(part, list | tuple) else [part])]
        return Table("npz", store_arrays({f"arr_{n}": a for n, a in enumerate(flat)}, folder))
    if data == SYNTHETIC:
        return make_synthetic(graph, fit.objectives(graph), folder)
    if isinstance(data, str) and data in BUILTINS:
        return read_builtin(data, folder, progress)
    path = Path(data).expanduser()
    if not path.is_file():
        raise StagecutError(
            "file_not_found",
            f"There is no file or built-in data set '{data}'.{suggest(str(data), BUILTINS)} Zip a "
            f"folder of images first. The built-in sets are {name_some(list(BUILTINS), 10)}.",
        )
    table = read_file(path, path.name, folder, fit, image_shape(graph), progress, group_column)
    if table.kind == "images" and image_shape(graph) is None:
        raise bad_data(
            f"'{path.name}' holds images, and the model's input is not an image of known size with "
            "1, 3 or 4 channels, last. Give an input shape, or other data."
        )
    return table


def image_shape(graph: Graph) -> ImageShape | None:
    shape = graph.tensors[graph.inputs[0].tensor].example or ()
    height, width, channels = (*shape[1:], 1, 1, 1)[:3]
    return (height, width, channels) if len(shape) in (3, 4) and channels in (1, 3, 4) else None


def as_resized(table: Table, graph: Graph) -> Table:
    """The facts that an uploaded set of images will have, once it is decoded for this model."""
    shape = image_shape(graph)
    if table.kind != "images" or shape is None:
        return table
    resized = (replace(c, shape=(c.shape[0], *shape)) if c.shape[1:] else c for c in table.columns)
    return replace(table, columns=tuple(resized))


def read_file(
    path: Path,
    name: str,
    folder: Path,
    fit: Fit,
    shape: ImageShape | None,
    progress: Progress,
    group_column: str | None = None,
) -> Table:
    with path.open("rb") as file:
        head = file.read(6)
    try:
        if head == b"\x93NUMPY":
            return Table("npz", (survey("arr_0", Path(shutil.copy(path, folder / "array.npy"))),))
        if not head.startswith(b"PK"):
            return read_csv(path, name, folder, fit.label_column, fit.ignore_columns, group_column)
        with zipfile.ZipFile(path) as archive:
            check_expansion(archive, path.stat().st_size, name, shutil.disk_usage(folder).free)
            files = members(archive, name)
            if any(file.match("xl/*.xml") for file in files):
                raise bad_data(f"'{name}' is an Excel workbook. Save the sheet as CSV.")
            if files and all(file.suffix.lower() == ".npy" for file in files):
                return read_npz(archive, name, folder)
            return read_images(archive, name, folder, shape, progress)
    except ZIP_FAULTS as error:
        raise damaged(name, "a zip archive or NumPy file", error) from None
