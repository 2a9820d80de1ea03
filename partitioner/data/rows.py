"""The rows of a CSV file or of a workbook's sheet, as text."""

import csv
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from partitioner.data.file import DELIMITERS, DataFile
from partitioner.data.numbers import StoredNumber, any_number
from partitioner.data.table import bad_data, choose_sheet
from partitioner.errors import StagecutError
from partitioner.formats.base import damaged
from partitioner.wording import name_some

_SAMPLE_BYTES, _SAMPLE_CHARACTERS, _SAMPLE_LINES = 1 << 20, 1 << 13, 100
# Short files fit many code pages, so the first of these that fits is taken. Latin-1 always does.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_UNSEEN = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))
_BETWEEN_DELIMITERS = re.compile(r'[^,;\t| "]+')
_MOST_SHEET_ROWS = 1_048_576


class Row(NamedTuple):
    """`cells` end with the last that holds something. `width` counts the empty ones too."""

    line: int
    cells: list[str]
    width: int
    lines: int = 1


@dataclass(frozen=True)
class Rows:
    """Can be walked many times. A sheet has no delimiter. `expected_lines` is only for progress."""

    walk: Callable[[], Iterator[Row]]
    expected_lines: int
    delimiter: str = ""
    notes: tuple[str, ...] = ()


def csv_rows(file: DataFile) -> Rows:
    encoding = file.encoding or _detect_encoding(file)
    delimiter = DELIMITERS[file.delimiter] if file.delimiter else _detect_delimiter(file, encoding)
    notes = []
    if not file.encoding and not encoding.startswith("utf"):
        notes.append(
            f"The text is not Unicode, and is read as {encoding}. If names look wrong, give its "
            "encoding (`encoding`)."
        )
    with Path(file).open("rb") as binary:
        lines = sum(1 for _ in binary)
    return Rows(lambda: _walk_csv(file, encoding, delimiter), lines, delimiter, tuple(notes))


def _detect_encoding(file: DataFile) -> str:
    from charset_normalizer import from_bytes

    with Path(file).open("rb") as binary:
        head = binary.read(_SAMPLE_BYTES) + binary.readline(_SAMPLE_BYTES)
    # Whole lines, and whole pairs of bytes: a character cut in half would rule out its encoding.
    head += b" " * (len(head) % 2)
    matches = from_bytes(head, cp_isolation=_ENCODINGS, threshold=math.inf)
    return min((name for m in matches for name in m.could_be_from_charset), key=_ENCODINGS.index)


def _lines(file: DataFile, encoding: str) -> Iterator[str]:
    # Stray bytes stay visible and distinct, so that two labels never merge.
    with Path(file).open(encoding=encoding, errors="backslashreplace", newline="") as text:
        try:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise bad_data(
                        f"'{file.name}' is not text: line {number} holds a NUL byte. Give a CSV, "
                        ".xlsx or .npz file, or a zip of images. For UTF-16 without a byte-order "
                        'mark, give the encoding (`encoding="utf-16-le"`).'
                    )
                if number > (file.skip_lines or 0):
                    yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise bad_data(f"'{file.name}' is not in {encoding}. Give another encoding.") from None


def _detect_delimiter(file: DataFile, encoding: str) -> str:
    import clevercsv

    lines = (line.strip(" \r\n") for line in _lines(file, encoding))
    first = list(islice(filter(None, lines), _SAMPLE_LINES))
    # The later half, since the spaces and commas of a title say nothing about the table.
    later = [_outline(line[:_SAMPLE_CHARACTERS]) for line in first[len(first) // 2 :]]
    candidates = set(DELIMITERS.values())
    if all(candidates.intersection(line) - {" "} for line in later):
        candidates.remove(" ")
    # One that divides the header like the rest beats one that only stands in the labels.
    in_header = candidates.intersection(*first[:1])
    steady = {c for c in in_header if len({line.count(c) for line in first}) == 1}
    candidates = steady or candidates
    dialect = clevercsv.Detector().detect("\n".join(later)[:_SAMPLE_CHARACTERS], candidates)
    if dialect is None:
        raise bad_data(
            f"'{file.name}' can be divided into columns in more than one way. Give its delimiter "
            "(`delimiter`)."
        )
    return dialect.delimiter or ","


def _outline(line: str) -> str:
    """Each word as 'a' and each number as '1'. CleverCSV's patterns take minutes on some text."""
    return _BETWEEN_DELIMITERS.sub(lambda found: "a" if any_number(found[0]) is None else "1", line)


def _walk_csv(file: DataFile, encoding: str, delimiter: str) -> Iterator[Row]:
    # An empty last line stays a row of its own, unless an open quote swallows it.
    lines = chain(_lines(file, encoding), ["\n"])
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    skipped = file.skip_lines or 0
    start, row = skipped + 1, Row(0, [], 0)
    try:
        for cells in reader:
            if row.line:
                yield row
            end = skipped + reader.line_num + 1
            row, start = _row(start, [_clean(cell) for cell in cells], end - start), end
    except csv.Error as error:
        raise bad_data(f"Line {start} cannot be read: {error}. Check its quotes.") from None
    if row.width:
        raise bad_data(f"Line {row.line} opens a quote that is never closed. Close or remove it.")


def sheet_rows(file: DataFile) -> Rows:
    with _workbook(file) as book:
        lines = {sheet.title: sheet.max_row or 0 for sheet in book.worksheets}
        filled = [s for s in book.worksheets if any(row.cells for row in _walk_sheet(file, s))]
        tables = [s for s in filled if s.sheet_state == "visible" and _has_samples(file, s)]
    if not filled:
        raise bad_data(f"'{file.name}' has no sheet with values. Check that it is the right file.")
    choices = tables if tables and not file.sheet else filled
    title = choose_sheet(file, [sheet.title for sheet in choices], "sheet")

    _require_calculated(file, title)

    def walk() -> Iterator[Row]:
        with _workbook(file) as book:
            yield from _walk_sheet(file, book[title])

    others = [sheet.title for sheet in filled if sheet.title != title]
    note = f"The sheet '{title}' is read, and not {name_some(others)}."
    return Rows(walk, lines[title], notes=(note,) if others else ())


def _has_samples(file: DataFile, sheet: Any) -> bool:
    """A cover or a sheet of remarks has no two rows with a number beside something else."""
    rows = (row.cells for row in _first_rows(file, sheet))
    wide = (cells for cells in rows if sum(map(bool, cells)) > 1)
    return sum(any(any_number(cell) is not None for cell in cells) for cells in wide) > 1


def _require_calculated(file: DataFile, title: str) -> None:
    """A spreadsheet stores each formula's value beside it. A script that writes one does not."""
    with _workbook(file, values=False) as written, _workbook(file) as stored:
        sheets = (_first_rows(file, book[title]) for book in (written, stored))
        formulas = [
            (row.line, "".join(values.cells[n : n + 1]))
            for row, values in zip(*sheets, strict=True)
            for n, cell in enumerate(row.cells)
            if cell.startswith("=")
        ]
    if formulas and not any(value for _, value in formulas):
        raise bad_data(
            f"'{file.name}' holds formulas without their values, as in row {formulas[0][0]}. Open "
            "it in a spreadsheet program and save it again."
        )


@contextmanager
def _workbook(file: DataFile, values: bool = True) -> Iterator[Any]:
    import openpyxl

    # Its warnings are about styles and extensions, which hold no values.
    warnings.filterwarnings("ignore", module="openpyxl")
    with Path(file).open("rb") as binary:
        try:
            book = openpyxl.load_workbook(
                binary, read_only=True, data_only=values, keep_links=False
            )
            with closing(book):
                yield book
        except StagecutError:
            raise
        except Exception as error:  # openpyxl passes on whatever its parsers raise
            raise damaged(file.name, "an .xlsx workbook", error) from None


def _walk_sheet(file: DataFile, sheet: Any) -> Iterator[Row]:
    # Some programs record too small a size, which would hide rows.
    sheet.reset_dimensions()
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if line > _MOST_SHEET_ROWS:
            raise ValueError(f"a sheet has more than {_MOST_SHEET_ROWS:,} rows")
        if line > (file.skip_lines or 0):
            yield _row(line, [_cell_text(value) for value in values])


def _first_rows(file: DataFile, sheet: Any) -> Iterator[Row]:
    return islice(_walk_sheet(file, sheet), _SAMPLE_LINES)


def _cell_text(value: Any) -> str:
    if type(value) in (int, float):
        return StoredNumber(value)
    return "" if value is None else _clean(str(value))


def _clean(cell: str) -> str:
    return cell.translate(_UNSEEN).strip()


def _row(line: int, cells: list[str], lines: int = 1) -> Row:
    width = len(cells)
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells, width, lines)
