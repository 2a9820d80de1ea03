"""Where the table is in a CSV file as people save it, and how it writes numbers."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from partitioner.training.data.table import bad_data

_SAMPLE_ROWS = 2000
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_TRUTH = {"true": 1.0, "false": 0.0}
_UNSEEN = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))
_SPACING = {**dict.fromkeys(map(ord, " \u00a0\u202f'\u2019")), 0x2212: "-"}

Row = tuple[int, list[str]]


def to_number(cell: str, decimal: str) -> float | None:
    if decimal == "." and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    text = cell.translate(_SPACING)
    if _GROUPED[decimal].fullmatch(text):
        text = text.replace("," if decimal == "." else ".", "")
    if re.fullmatch(rf"[-+]?(\d+[{decimal}]?\d*|[{decimal}]\d+)([eE][-+]?\d+)?", text):
        return float(text.replace(",", "."))
    return _TRUTH.get(text.lower())


def _is_number(cell: str) -> bool:
    return any(to_number(cell, decimal) is not None for decimal in ".,")


@dataclass(frozen=True)
class Layout:
    path: Path
    encoding: str
    delimiter: str
    first_line: int
    header: list[str]
    has_header: bool
    decimal: str

    def rows(self) -> Iterator[Row]:
        """Each row of data with its line number, as wide as the header."""
        width = len(self.header)
        for line, cells in _read(self.path, self.encoding, self.delimiter):
            if line < self.first_line or (self.has_header and cells == _trimmed(self.header)):
                continue
            if len(cells) > width:
                raise bad_data(
                    f"Line {line} has {len(cells)} values, and the table has {width} columns. "
                    f"Quote any value that holds '{self.delimiter}'."
                )
            yield line, cells + [""] * (width - len(cells))


def find_layout(path: Path, name: str) -> Layout:
    encoding = _encoding(path, name)
    samples = {d: list(islice(_read(path, encoding, d), _SAMPLE_ROWS)) for d in ";\t|,"}
    # Semicolons win a tie, since decimal commas also split every row alike.
    delimiter = max(samples, key=lambda d: round(_regularity(samples[d])[0], 1))
    rows, width = samples[delimiter], _regularity(samples[delimiter])[1]
    if width < 2 or len(rows) < 2:
        raise bad_data(
            f"'{name}' is not a table with features and a label. Give a CSV file with two columns "
            "or more, an .npz file, or a zip of image folders."
        )
    is_data = [2 * sum(map(_is_number, cells)) >= width and len(cells) > 1 for _, cells in rows]
    start = is_data.index(True) if True in is_data else 1
    above = [cells for _, cells in rows[:start] if len(cells) >= width]
    counted = rows[start][1][: width - 1] == [str(n) for n in range(width - 1)] and width > 2
    if counted and not above and start + 1 < len(rows):  # pandas numbers unnamed columns
        above, start = [rows[start][1]], start + 1
    header = above[0] if above else [str(number + 1) for number in range(width)]
    decimal = _decimal_mark(rows[start:], delimiter)
    return Layout(path, encoding, delimiter, rows[start][0], header, bool(above), decimal)


def _encoding(path: Path, name: str) -> str:
    with path.open("rb") as file:
        head = file.read(1 << 20)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head:
        raise bad_data(f"'{name}' is not text. Give a CSV file, an .npz file or a zip of images.")
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


def _read(path: Path, encoding: str, delimiter: str) -> Iterator[Row]:
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        try:
            for raw in reader:
                cells = _trimmed([cell.translate(_UNSEEN).strip() for cell in raw])
                if cells and not (cells[0].startswith(("#", "sep=")) and len(cells) == 1):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise bad_data(
                f"Line {reader.line_num} cannot be read: {error}. Check its quotes."
            ) from None


def _trimmed(cells: list[str]) -> list[str]:
    last = max((index for index, cell in enumerate(cells) if cell), default=-1)
    return cells[: last + 1]


def _regularity(rows: list[Row]) -> tuple[float, int]:
    """The share of rows that have the usual width, and that width."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    if not widths:
        return 0.0, 0
    width, count = max(widths.items(), key=lambda item: item[::-1])
    return count / len(rows), width


def _decimal_mark(rows: list[Row], delimiter: str) -> str:
    votes: Counter[str] = Counter()
    unclear = None
    for line, cells in rows:
        for cell in cells:
            dot, comma = (to_number(cell, decimal) for decimal in ".,")
            if (dot is None) != (comma is None):
                votes["," if dot is None else "."] += 1
            elif dot != comma and (delimiter != "," or "," in cell):
                unclear = unclear or (line, cell)
    if votes or unclear is None:
        return max(".,", key=votes.__getitem__)
    raise bad_data(
        f"'{unclear[1]}' on line {unclear[0]} may have a decimal mark or a thousands mark, and no "
        "other value tells which. Save the numbers without thousands marks, with decimal points."
    )
