"""A table as features and labels, read row by row."""

import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from partitioner.data.columns import USUAL_LABELS, Roles, assign_roles, title_of
from partitioner.data.file import DECIMAL_MARKS, DataFile
from partitioner.data.labels import interpret_labels
from partitioner.data.layout import Layout, find_layout, name_lines, not_a_table
from partitioner.data.numbers import (
    any_number,
    find_decimal_mark,
    is_missing,
    is_sheet_error,
    split_unit,
    to_number,
)
from partitioner.data.rows import Row, Rows
from partitioner.data.table import (
    DataContents,
    DataPreview,
    Needs,
    Table,
    bad_data,
    store_array,
    survey,
    write_npy_header,
)
from partitioner.errors import StagecutError
from partitioner.progress import Progress
from partitioner.wording import plural

_ROWS_A_REPORT = 20_000

_PREVIEW_ROWS, _PREVIEW_COLUMNS = 20, 12
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


@dataclass
class _Texts:
    """A column of text, held as the number of each row's text."""

    numbers: dict[str, int] = field(default_factory=dict)
    first_lines: dict[str, int] = field(default_factory=dict)
    rows: "array.array[int]" = field(default_factory=lambda: array.array("q"))

    def add(self, line: int, text: str) -> None:
        self.first_lines.setdefault(text, line)
        self.rows.append(self.numbers.setdefault(text, len(self.numbers)))


def read_table(rows: Rows, file: DataFile, folder: Path, needs: Needs, progress: Progress) -> Table:
    layout = find_layout(rows, file, _known_names(file, needs), 2 if needs.labels else 1)
    names, roles = layout.names, assign_roles(layout.names, file, needs)
    if needs.label_type and not file.label_type:
        file = file.replace(label_type=needs.label_type)
    if not roles.features:
        if len(names) < 2:
            raise not_a_table(file)
        raise bad_data("No column is left for features. Ignore fewer columns.")
    if file.decimal:
        decimal = DECIMAL_MARKS[file.decimal]
    else:
        decimal = find_decimal_mark(_marked_cells(layout, roles, file), rows.delimiter == ",")
    notes = [*rows.notes, *_header_notes(layout, file), *roles.notes]
    skipped, labels, groups = dict[str, list[int]](), _Texts(), _Texts()
    count, spanning, are_classes = 0, [], file.label_type == "classes"
    with (folder / "features.npy").open("wb") as out:
        write_npy_header(out, "<f4", (0, len(roles.features)))
        for count, row in enumerate(layout.samples(skipped), 1):
            if count % 1000 == 0:
                progress.check()
            if count % _ROWS_A_REPORT == 0:
                fraction = row.line / rows.expected_lines if row.line <= rows.expected_lines else 0
                progress.update(fraction, f"Reading the data: {count:,} rows so far")
            array.array("f", [_feature(row, n, names, decimal) for n in roles.features]).tofile(out)
            if roles.label is not None:
                labels.add(row.line, _required(row, roles.label, names, is_name=are_classes))
            if roles.group is not None:
                groups.add(row.line, _required(row, roles.group, names, is_name=True))
            if row.lines > 1:
                spanning.append(row.line)
        out.seek(0)
        write_npy_header(out, "<f4", (count, len(roles.features)))
    if not count:
        raise not_a_table(file)
    _refuse_totals(row, folder, labels)
    if spanning:
        notes.append(
            f"A quoted value runs over several lines, which are one row ({name_lines(spanning)})."
        )

    arrays = [survey("x", folder / "features.npy")]
    classes, sizes = tuple[str, ...](), list[int]()
    if roles.label is not None:
        meaning = interpret_labels(labels.first_lines, count, decimal, file.label_type)
        values, classes = meaning.values[np.asarray(labels.rows)], meaning.classes
        arrays.append(store_array("y", values, folder / "labels.npy"))
        sizes = np.bincount(values).tolist() if classes else []
        notes += meaning.notes
    if needs.group_column:
        arrays.append(store_array(needs.group_column, groups.rows, folder / "groups.npy"))
    left_out = [f"{plural(file.skip_lines, 'line')} at the top"] if file.skip_lines else []
    left_out += [f"{plural(len(at), what)} ({name_lines(at)})" for what, at in skipped.items()]
    contents = DataContents(
        rows=count,
        validation_rows=0,
        columns=[names[n] for n in roles.features],
        label_column=None if roles.label is None else title_of(roles.label, names),
        classes=dict(zip(classes, sizes, strict=True)),
        left_out=left_out + roles.left_out,
    )
    return Table("csv", tuple(arrays), classes, tuple(notes), _preview(layout, roles), contents)


def _known_names(file: DataFile, needs: Needs) -> set[str]:
    """A cell with one of these is a column's name. A bare 'y' may be a label that means yes."""
    asked = filter(None, (file.label_column, *file.ignore_columns, *needs.columns))
    return {*USUAL_LABELS, *(name.strip().casefold() for name in asked)} - {"y"}


def _header_notes(layout: Layout, file: DataFile) -> list[str]:
    if file.header is not None:
        return []
    if layout.header is None:
        return [
            f"There is no header, so line {layout.first_line} is a sample and the columns are "
            "numbered from 1. If it is a header, say so (`header=true`)."
        ]
    if layout.header.width < len(layout.names):
        return [
            f"Line {layout.header.line} is the header, and has no name for the first column, as R "
            "writes row names. If it is a title, skip it (`skip_lines`)."
        ]
    if any(any_number(cell) is not None for cell in layout.header.cells):
        return [
            f"Line {layout.header.line} is the header, though it holds numbers. If it is a sample, "
            "say so (`header=false`)."
        ]
    return []


def _marked_cells(layout: Layout, roles: Roles, file: DataFile) -> Iterator[tuple[int, str]]:
    """The features and labels that hold a point or a comma."""
    for row in layout.samples():
        cells = [row.cells[n] for n in roles.features]
        if roles.label is not None and file.label_type != "classes":
            number, unit = split_unit(row.cells[roles.label])
            if file.label_type == "numbers" or not unit[:1].isalpha():
                cells.append(number)
        yield from ((row.line, cell) for cell in cells if "." in cell or "," in cell)


def _feature(row: Row, column: int, names: list[str], decimal: str) -> float:
    value = to_number(row.cells[column], decimal)
    if value is not None and abs(value) < 3e38:
        return value
    cell, start = row.cells[column], f"Line {row.line} has"
    if is_missing(cell):
        raise bad_data(f"{start} no value for '{names[column]}'. Fill it in or remove the row.")
    start += f" '{cell[:40]}' for '{names[column]}'"
    if value is not None:
        raise bad_data(f"{start}, which is too large for float32. Correct it or remove the row.")
    if any_number(cell) is not None:
        raise bad_data(
            f"{start}, where the decimal mark is '{decimal}'. Correct it, or give the decimal mark "
            "(`decimal`)."
        )
    raise bad_data(
        f"{start}, which is not a number. Correct it, or ignore that column (`ignore_columns`), or "
        "make it the label (`label_column`)."
    )


class MissingLabelError(StagecutError):
    """Rows that are only to be answered can do without that column."""

    def __init__(self, column: int, detail: str) -> None:
        super().__init__("invalid_data", detail)
        self.column = column


def _required(row: Row, column: int, names: list[str], is_name: bool) -> str:
    """As a name, 'NA' or '-' is as good as any."""
    cell, start = row.cells[column], f"Line {row.line} has no '{title_of(column, names)}'"
    if not cell or is_sheet_error(cell):
        raise MissingLabelError(column, f"{start}. Fill it in or remove the row.")
    if is_missing(cell) and not is_name:
        raise MissingLabelError(
            column,
            f"{start}, only '{cell}'. Fill it in or remove the row. If that is the name of a "
            'class, say so (`label_type="classes"`).',
        )
    return cell


def _refuse_totals(last: Row, folder: Path, labels: _Texts) -> None:
    """A last row that is called a total, and is the sum or mean of the rows above it."""
    word = next((cell for cell in last.cells if cell.casefold().rstrip(":") in _TOTALS), None)
    features = np.load(folder / "features.npy", mmap_mode="r")
    if word is None or len(features) < 3 or labels.first_lines.get(word, last.line) < last.line:
        return
    sums = features[:-1].sum(axis=0, dtype="float64")
    for expected in (sums, sums / (len(features) - 1)):
        if (np.isclose(features[-1], expected, rtol=1e-3) & (expected != 0)).any():
            raise bad_data(
                f"Line {last.line} ('{word}') sums up the rows above it, and is not a sample. "
                "Remove it."
            )


def _preview(layout: Layout, roles: Roles) -> DataPreview:
    labelled = [] if roles.label is None else [roles.label]
    shown = sorted({*roles.features[: _PREVIEW_COLUMNS - 1], *labelled})
    titles = [title_of(n, layout.names) for n in range(len(layout.names))]
    first = islice(layout.samples(), _PREVIEW_ROWS)
    return {
        "columns": titles,
        "label_column": titles[labelled[0]] if labelled else None,
        "shown": [titles[n] for n in shown],
        "rows": [[str(row.cells[n]) for n in shown] for row in first],
    }
