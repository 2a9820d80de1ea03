"""From whatever a user gives as data to a table on disk. Files are known by their content."""

import math
import os
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path, PurePosixPath

from partitioner.data.builtin import BUILTINS, SYNTHETIC, make_synthetic, read_builtin
from partitioner.data.classes import label_type_for
from partitioner.data.file import Data, DataFile, with_options
from partitioner.data.image_folders import Sorting, describe_files
from partitioner.data.images import read_images
from partitioner.data.npz import read_npz, table_of_arrays
from partitioner.data.packs import files_in_folder, files_in_zip, find_data
from partitioner.data.preparation import Preparation
from partitioner.data.rows import csv_rows, sheet_rows
from partitioner.data.samples import read_arrays
from partitioner.data.table import ImageShape, Needs, Table, bad_data, store_arrays, survey
from partitioner.data.tabular import read_table
from partitioner.data.texts import is_prose, text_table
from partitioner.errors import StagecutError
from partitioner.formats.archives import ZIP_FAULTS, check_expansion
from partitioner.formats.base import damaged
from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.graph.processing import picture_settings
from partitioner.progress import Progress
from partitioner.runtime.feeding import Files, as_files
from partitioner.runtime.layout import example_size, picture_layout
from partitioner.runtime.sources import is_picture
from partitioner.wording import name_some, suggest

_NPY, _ZIP, _OLD_OFFICE = b"\x93NUMPY", b"PK", b"\xd0\xcf\x11\xe0"


def needs_of(graph: Graph, labels: bool = True, group_column: str | None = None) -> Needs:
    shape = graph.tensors[graph.inputs[0].tensor].example
    features = math.prod(shape[1:]) if shape and not labels else None
    return Needs(
        image_shape(graph),
        group_column,
        labels,
        features,
        resizing=picture_settings(graph.processing, 0),
        columns=tuple(graph.processing.get("columns", ())),
        label_column=graph.processing.get("label_column", ""),
        label_type=label_type_for(graph.processing.get("classes", ())),
    )


def read_data(
    data: Data,
    folder: Path,
    graph: Graph,
    preparation: Preparation,
    progress: Progress,
    needs: Needs | None = None,
) -> Table:
    needs = needs or needs_of(graph)
    if isinstance(data, Mapping):
        return table_of_arrays(store_arrays(data, folder))
    if not isinstance(data, str | os.PathLike):
        groups = (part if isinstance(part, list | tuple) else [part] for part in data)
        return table_of_arrays(store_arrays(read_arrays([*chain(*groups)]), folder))
    file: DataFile = with_options(data, {})
    if file.path == SYNTHETIC:
        return make_synthetic(graph, preparation.objectives(graph) if needs.labels else (), folder)
    if isinstance(file.path, str) and file.path in BUILTINS:
        return read_builtin(file.path, folder, progress)
    table = read_file(existing(file), folder, needs, progress)
    require_no_text(table, file.name, needs)
    if table.kind == "images" and needs.image_shape is None:
        raise bad_data(
            f"'{file.name}' holds images, and the model's input is not an image of known size with "
            "1, 3 or 4 channels. Give an input shape, or other data."
        )
    return table


def require_no_text(table: Table, name: str, needs: Needs) -> None:
    if table.kind == "text":
        use = "Training takes none" if needs.labels else "The model has no tokenizer"
        remedy = "Give arrays" if needs.labels else "Give its tokenizer.json (`tokenizer`)"
        raise bad_data(
            f"'{name}' is read as lines of text. {use}. {remedy}, or if the file is a table, "
            "give its delimiter (`delimiter`)."
        )


def existing(file: DataFile) -> DataFile:
    path = Path(file).expanduser()
    if not os.fspath(file) or not (path.is_file() or path.is_dir()):
        raise StagecutError(
            "file_not_found",
            f"There is no file, folder or built-in data set '{file.path}'."
            f"{suggest(os.fspath(file), BUILTINS)} The built-in sets are "
            f"{name_some(list(BUILTINS), 10)}.",
        )
    return file.replace(path=path)


def holds_picture(file: DataFile) -> bool:
    try:
        return is_picture(Path(file))
    except ValueError as error:
        raise bad_data(str(error).replace(f"'{Path(file).name}'", f"'{file.name}'")) from None


def image_shape(graph: Graph) -> ImageShape | None:
    """Height, width and channels, wherever the model's first input has its channels."""
    port = describe_inputs(graph)[0]
    layout = picture_layout(port)
    size = layout and example_size(port, layout)
    return (*size, layout.channels) if layout and size else None


def as_resized(table: Table, graph: Graph) -> Table:
    """The facts that an uploaded set of images will have, once it is decoded for this model."""
    shape = image_shape(graph)
    if table.kind != "images" or shape is None:
        return table
    resized = (replace(a, shape=(a.shape[0], *shape)) if a.shape[1:] else a for a in table.arrays)
    return replace(table, arrays=tuple(resized))


def holds_arrays(path: Path) -> bool:
    """Whether it is an .npy or .npz file, whatever its name."""
    if not _head(path).startswith(_ZIP):
        return _head(path) == _NPY
    try:
        with zipfile.ZipFile(path) as archive:
            return _are_arrays(files_in_zip(archive, path.name))
    except ZIP_FAULTS:
        return False


def read_file(
    file: DataFile, folder: Path, needs: Needs, progress: Progress, packed: bool = False
) -> Table:
    """A file that was `packed` in a zip is not searched for further files."""
    path = Path(file)
    if path.is_dir():
        return _read_pack(files_in_folder(path), file, folder, needs, progress)
    head = _head(path)
    if head.startswith(_OLD_OFFICE):
        raise bad_data(
            f"'{file.name}' is an old or password-protected Office file. Save the sheet as .xlsx "
            "or CSV, without a password."
        )
    is_zip = head.startswith(_ZIP) and head[2:3] < b"\x09"  # a text may start with PK too
    if holds_picture(file):
        only = as_files({file.name: path})
        return read_images(
            only, Sorting(training=dict.fromkeys(only, 0)), file, folder, needs, progress
        )
    if head != _NPY and not is_zip:
        if is_prose(file):
            return text_table(file)
        return read_table(csv_rows(file), file, folder, needs, progress)
    try:
        if head == _NPY:
            copy = shutil.copyfile(path, folder / "array.npy")
            return table_of_arrays([survey("arr_0", copy)])
        with zipfile.ZipFile(path) as archive:
            check_expansion(archive, path.stat().st_size, file.name, shutil.disk_usage(folder).free)
            files = files_in_zip(archive, file.name)
            if any(member.match("xl/*.xml") for member in files):
                return read_table(sheet_rows(file), file, folder, needs, progress)
            if _are_arrays(files):
                return read_npz(archive, file.name, folder)
            if packed or PurePosixPath("mimetype") in files:
                raise bad_data(f"'{file.name}' cannot be read as a table. Save it as CSV.")
            return _read_pack(files, file, folder, needs, progress)
    except ZIP_FAULTS as error:
        raise damaged(file.name, "a zip archive or NumPy file", error) from None


def _read_pack(
    files: Files, file: DataFile, folder: Path, needs: Needs, progress: Progress
) -> Table:
    found = find_data(files, file, needs)
    if isinstance(found, Sorting):
        return read_images(files, found, file, folder, needs, progress)
    copy = folder / "packed"
    with files[found]() as packed, copy.open("wb") as unpacked:
        shutil.copyfileobj(packed, unpacked, 1 << 20)
    sheet = None if (file.sheet or "").casefold() == str(found).casefold() else file.sheet
    inner = file.replace(path=copy, name=f"{file.name}/{found}", sheet=sheet)
    table = read_file(inner, folder, needs, progress, packed=True)
    copy.unlink()
    if table.contents and (others := sorted(files.keys() - {found})):
        table.contents["left_out"].append(describe_files(others, "file", f"beside '{found}'"))
    return table


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_NPY))


def _are_arrays(files: Files) -> bool:
    return bool(files) and all(path.suffix.lower() == ".npy" for path in files)
