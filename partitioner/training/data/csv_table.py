"""A CSV file as features and labels, read row by row."""

import array
import math
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.training.data.csv_layout import Layout, find_layout, to_number
from partitioner.training.data.table import Column, Table, bad_data, survey
from partitioner.wording import name_some, suggest

_USUAL_LABELS = ("label", "target", "class", "y")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?")
_PREVIEW_ROWS, _PREVIEW_COLUMNS = 5, 12


def read_csv(
    path: Path,
    name: str,
    folder: Path,
    label_column: str | None,
    ignore_columns: Sequence[str],
    group_column: str | None = None,
) -> Table:
    layout = find_layout(path, name)
    header, notes = layout.header, []
    group = _index_of(group_column, header) if group_column else None
    if label_column is None:
        usual = [n for n, title in enumerate(header) if title.lower() in _USUAL_LABELS]
        label = usual[0] if usual else len(header) - 1 - (group == len(header) - 1)
        notes.append(f"The labels are taken from the column '{header[label]}'.")
    else:
        label = _index_of(label_column, header)
    left_out = {label, group, *(_index_of(column, header) for column in ignore_columns)}
    if unnamed := {n for n, title in enumerate(header) if not title or title == "Unnamed: 0"}:
        notes.append("Columns without a name, such as a row index, are left out.")
    features = [n for n in range(len(header)) if n not in left_out | unnamed]
    if not features:
        raise bad_data("No column is left for features. Ignore fewer columns.")

    texts: dict[str, int] = {}
    first_lines, labels = dict[str, int](), array.array("q")
    with (folder / "features.npy").open("wb") as file:
        _write_header(file, 0, len(features))
        for line, cells in layout.rows():
            values = [_feature(layout, line, cells, column) for column in features]
            if cells[label].lower() in _MISSING:
                raise bad_data(
                    f"Line {line} has no '{header[label]}'. Fill it in or remove the row."
                )
            array.array("f", values).tofile(file)
            first_lines.setdefault(cells[label], line)
            labels.append(texts.setdefault(cells[label], len(texts)))
        file.seek(0)
        _write_header(file, len(labels), len(features))
    meanings, classes = _interpret_labels(list(texts), first_lines, layout.decimal, notes)
    np.save(folder / "labels.npy", meanings[np.asarray(labels)])
    shown = sorted({*features[: _PREVIEW_COLUMNS - 1], label})
    preview = {
        "columns": header,
        "label_column": header[label],
        "shown": [header[n] for n in shown],
        "rows": [[cells[n] for n in shown] for _, cells in islice(layout.rows(), _PREVIEW_ROWS)],
    }
    columns = [survey("x", folder / "features.npy"), survey("y", folder / "labels.npy")]
    if group is not None:
        columns.append(_groups(layout, group, str(group_column), folder))
    return Table("csv", tuple(columns), classes, tuple(notes), preview)


def _groups(layout: Layout, column: int, name: str, folder: Path) -> Column:
    numbers, groups = dict[str, int](), array.array("q")
    for line, cells in layout.rows():
        if not cells[column]:
            raise bad_data(f"Line {line} has no '{name}'. Fill it in or remove the row.")
        groups.append(numbers.setdefault(cells[column], len(numbers)))
    np.save(folder / "groups.npy", np.asarray(groups))
    return survey(name, folder / "groups.npy")


def _write_header(file: Any, rows: int, width: int) -> None:
    """NumPy pads the header so that the row count can grow in place."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
    np.lib.format.write_array_header_1_0(file, header)


def _index_of(column: str, header: list[str]) -> int:
    for spelled in (header, [title.casefold() for title in header]):
        for wanted in (column, column.strip().casefold()):
            if wanted in spelled:
                return spelled.index(wanted)
    raise bad_data(
        f"The table has no column '{column}'.{suggest(column, header)} Its columns are "
        f"{name_some(header, 20)}."
    )


def _feature(layout: Layout, line: int, cells: list[str], column: int) -> float:
    value = to_number(cells[column], layout.decimal)
    if value is not None and math.isfinite(value) and abs(value) < 3e38:
        return value
    title = layout.header[column]
    if cells[column].lower() in _MISSING:
        raise bad_data(f"Line {line} has no value for '{title}'. Fill it in or remove the row.")
    raise bad_data(
        f"Line {line} has '{cells[column][:40]}' for '{title}', which is not a number. Mend it, or "
        "ignore that column (--ignore-column), or make it the label (--label-column)."
    )


def _interpret_labels(
    texts: list[str], first_lines: dict[str, int], decimal: str, notes: list[str]
) -> tuple[Any, tuple[str, ...]]:
    """The value of each distinct label, and the class names if the labels are text."""
    numbers = [to_number(text, decimal) for text in texts]
    words = [text for text, number in zip(texts, numbers, strict=True) if number is None]
    if not words:
        return np.array(numbers, "float64"), ()
    if 2 * len(words) < len(texts):
        raise bad_data(
            f"Line {first_lines[words[0]]} has the label '{words[0][:40]}' among labels that are "
            "numbers. Mend it or remove the row."
        )
    keys = [unicodedata.normalize("NFKC", " ".join(text.casefold().split())) for text in texts]
    spelling = dict(zip(reversed(keys), reversed(texts), strict=True))
    number_of = {key: number for number, key in enumerate(sorted(spelling))}
    if len(spelling) < len(texts):
        notes.append("Labels that differ only in capitals or spaces count as one class.")
    bare = Counter(key.strip(string.punctuation) for key in spelling)
    if alike := [own for key, own in spelling.items() if bare[key.strip(string.punctuation)] > 1]:
        notes.append(f"{name_some(sorted(alike))} count as separate classes. Check the spelling.")
    return np.array([number_of[key] for key in keys]), tuple(spelling[key] for key in number_of)
