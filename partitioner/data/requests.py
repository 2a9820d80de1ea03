"""What a user gives a bundle to answer: arrays, pictures, a table or text."""

import math
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.data.classes import label_type_for
from partitioner.data.file import DataFile, with_options
from partitioner.data.packs import files_in_folder, files_in_zip
from partitioner.data.reading import existing, holds_arrays, holds_picture, read_file
from partitioner.data.samples import read_arrays
from partitioner.data.sampling import are_texts
from partitioner.data.table import Needs, bad_data
from partitioner.data.tabular import MissingLabelError
from partitioner.data.texts import read_texts
from partitioner.errors import StagecutError
from partitioner.formats.archives import check_expansion
from partitioner.progress import Progress
from partitioner.runtime.feeding import Feeder, Files, Request, as_files, is_picture_name
from partitioner.runtime.sources import is_text_for, pictures_among
from partitioner.wording import name_some


@contextmanager
def opened_request(
    given: Any, feeder: Feeder, classes: Sequence[str], progress: Progress, limit: int | None
) -> Iterator[Request]:
    """Pictures are decoded only as they are taken, so their mistakes are explained here too."""
    try:
        with ExitStack() as stack:
            request = _request(given, feeder, classes, progress, stack)
            count = len(request.names)
            if limit and request.batch_size and count > limit:
                feeder.note(f"Only the first {limit:,} of {count:,} samples are answered.")
                request = replace(
                    request, names=request.names[:limit], labels=request.labels[:limit]
                )
            yield request
    except (ValueError, zipfile.BadZipFile) as error:
        raise StagecutError("invalid_inputs", str(error)) from None


def _request(
    given: Any, feeder: Feeder, classes: Sequence[str], progress: Progress, stack: ExitStack
) -> Request:
    has_scalars = any(port["dtype"] == "string" and port["shape"] == [] for port in feeder.ports)
    if are_texts(given) and not has_scalars:
        return feeder.texts(given)
    if not isinstance(given, str | os.PathLike):
        return feeder.arrays(read_arrays(given))
    path = Path(given).expanduser()
    if not path.exists():
        raise StagecutError("file_not_found", f"There is no file '{path}'. Check the path.")
    file: DataFile = existing(with_options(given, {}))
    if path.is_dir():
        return feeder.pictures(pictures_among(files_in_folder(path), file.name, feeder))
    if holds_arrays(path) or file.name.lower().endswith((".npz", ".npy")):
        return feeder.arrays(read_arrays(path))
    if holds_picture(file):
        return feeder.pictures(as_files({file.name: path}))
    if zipfile.is_zipfile(path) and (files := _zipped_pictures(file, stack)):
        return feeder.pictures(pictures_among(files, file.name, feeder))
    if is_text_for(feeder, path, file.name):
        return feeder.texts(read_texts(file))
    return _rows(file, feeder, classes, progress)


def _zipped_pictures(file: DataFile, stack: ExitStack) -> Files | None:
    """A workbook is a zip too, and may hold a logo."""
    archive = stack.enter_context(zipfile.ZipFile(file))
    free = shutil.disk_usage(tempfile.gettempdir()).free
    check_expansion(archive, Path(file).stat().st_size, file.name, free)
    files = files_in_zip(archive, file.name)
    is_workbook = any(member.match("xl/*.xml") for member in files)
    return files if any(map(is_picture_name, files)) and not is_workbook else None


def _rows(file: DataFile, feeder: Feeder, classes: Sequence[str], progress: Progress) -> Request:
    port = feeder.ports[0]
    sizes = (port["shape"] or [None, None])[1:]
    features = None if None in sizes else math.prod(sizes)
    needs = Needs(labels=False, features=features, columns=tuple(port.get("columns", ())))
    if features is None and not file.label_column:
        file = file.replace(label_type="none")
    labelled = replace(
        needs,
        label_column=port.get("label_column", ""),
        label_type=label_type_for(classes),
    )
    with tempfile.TemporaryDirectory(prefix="stagecut-") as folder, progress.span(0, 0):
        try:
            table = read_file(file, Path(folder), labelled, progress)
        except MissingLabelError as error:
            # The labels of rows that are to be answered are often blank.
            ignored = [*file.ignore_columns, str(error.column + 1)]
            bare = file.replace(label_column=None, label_type="none", ignore_columns=ignored)
            table = read_file(bare, Path(folder), needs, progress)
        except StagecutError:
            table = read_file(file, Path(folder), needs, progress)
        if table.kind != "csv":
            raise bad_data(
                f"'{file.name}' is not a table of numbers, and the model has no tokenizer for "
                "text. Give a picture, a CSV file, or arrays in an .npz file."
            )
        arrays = {array.name: np.load(Path(folder) / array.file) for array in table.arrays}
    if features and table.contents and len(columns := table.contents["columns"]) > features:
        raise bad_data(
            f"The table has {len(columns):,} columns of features ({name_some(columns)}), and the "
            f"model takes {features:,}. Remove the others, or ignore them (`ignore_columns`)."
        )
    for note in table.report():
        feeder.note(note)
    labels = [table.classes[number] for number in arrays["y"]] if table.classes else []
    return feeder.rows(arrays["x"], labels)
