"""Where the table lies among a file's rows, and what its columns are called."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

from partitioner.data.file import DataFile
from partitioner.data.header import Body, is_header
from partitioner.data.numbers import any_number, is_missing, is_sheet_error
from partitioner.data.rows import Row, Rows
from partitioner.data.table import bad_data
from partitioner.wording import plural

_SAMPLE_ROWS = 200


def name_lines(lines: list[int]) -> str:
    shown = ", ".join(map(str, lines[:5])) + (" and more" if len(lines) > 5 else "")
    return f"line {shown}" if len(lines) == 1 else f"lines {shown}"


@dataclass(frozen=True)
class Layout:
    """A column without a name has the name ''. Without a header, the names are numbers from 1."""

    rows: Rows
    names: list[str]
    header: Row | None
    first_line: int

    def samples(self, skipped: dict[str, list[int]] | None = None) -> Iterator[Row]:
        """Each row of data, as wide as the table. `skipped` gets the other lines, by their kind."""
        width = len(self.names)
        for row in self.rows.walk():
            if self.header and row.line == self.header.line:
                continue
            if what := self._other_than_sample(row):
                if skipped is not None:
                    skipped.setdefault(what, []).append(row.line)
            elif len(row.cells) > width:
                remedy = f"Quote any value that holds '{self.rows.delimiter}'"
                raise bad_data(
                    f"Line {row.line} has {len(row.cells)} values, and the table has "
                    f"{plural(width, 'column')}. "
                    f"{remedy if self.rows.delimiter else 'Clear the cells beside the table'}."
                )
            else:
                yield row._replace(cells=row.cells + [""] * (width - len(row.cells)))

    def _other_than_sample(self, row: Row) -> str:
        if not row.cells:
            return "empty row"
        if _is_comment(row, self.rows.delimiter):
            return "comment"
        if row.line < self.first_line:
            return "text row"
        is_repeated = self.header is not None and row.cells == self.header.cells
        # A header of numbers alone may well equal a sample.
        has_name = is_repeated and any(cell and any_number(cell) is None for cell in row.cells)
        return "repeated header" if has_name else ""


def _is_comment(row: Row, delimiter: str) -> bool:
    first = row.cells[0]
    if delimiter == " " and first == "#":
        return True
    is_marked = first.startswith(("#", "sep=", "```")) and not is_sheet_error(first)
    return is_marked and len(row.cells) == 1


def find_layout(rows: Rows, file: DataFile, known_names: Collection[str], fewest: int) -> Layout:
    filled = (row for row in rows.walk() if row.cells and not _is_comment(row, rows.delimiter))
    sample = list(islice(filled, _SAMPLE_ROWS))
    if len(sample) < fewest:
        raise not_a_table(file)
    widths = Counter(len(row.cells) for row in sample if len(row.cells) > 1)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    full = [row for row in sample if len(row.cells) >= width]
    body = Body(full[1:] or full, width)

    header = _find_header(sample, full[0], body, file, known_names)
    below = [row for row in sample if header is None or row.line > header.line]
    # Titles, units and the like hold no number where the samples do.
    first = next((row for row in below if _is_sample(row, body, header)), None)
    if file.header is False:
        first = sample[0]
    if not below:
        raise not_a_table(file)
    if header is None:
        margin = min(next(n for n, cell in enumerate(row.cells) if cell) for row in full)
        names = [""] * margin + [str(n + 1) for n in range(margin, width)]
    elif header.width < width:
        names = ["", *header.cells]
    else:
        names = header.cells
    return Layout(rows, names + [""] * (width - len(names)), header, (first or below[0]).line)


def _is_sample(row: Row, body: Body, header: Row | None) -> bool:
    if header is None and len(row.cells) < body.width:
        return len(row.cells) > 1 and bool(body.numbers_in(row)) and not body.words_in(row)
    if header and row.cells != header.cells and body.shares_text(row):
        return True
    return not body.is_text(row) and not all(map(is_missing, row.cells))


def _find_header(
    sample: list[Row], first_full: Row, body: Body, file: DataFile, known_names: Collection[str]
) -> Row | None:
    if file.header is False:
        return None
    start = sample.index(first_full)
    if not body.numeric:
        return first_full
    if body.is_text(first_full):
        texts = list(takewhile(body.is_text, sample[start:]))
        return _best_header([row for row in texts if len(row.cells) >= body.width], known_names)
    above = sample[start - 1]
    if start and _lacks_one_name(above, body):
        if above.width >= body.width or _are_row_names(body.columns[0]):
            return above
        if file.header:
            raise bad_data(
                f"Line {above.line} has {len(above.cells)} names, and the table has {body.width} "
                "columns. Add the missing name, or skip the line if it is a title (`skip_lines`)."
            )
    return first_full if file.header or is_header(first_full, body, known_names) else None


def _best_header(rows: list[Row], known_names: Collection[str]) -> Row:
    """Group names above a header repeat or leave gaps, and so do the units below it."""

    def merit(row: Row) -> tuple[int, int]:
        names = {cell.casefold() for cell in row.cells if cell}
        return len(names), len(names.intersection(known_names))

    return max(rows, key=merit)


def _lacks_one_name(row: Row, body: Body) -> bool:
    are_names = all(cell and any_number(cell) is None for cell in row.cells)
    return are_names and 1 < len(row.cells) == body.width - 1 and not row.cells[0].startswith("#")


def _are_row_names(cells: list[str]) -> bool:
    """R writes them first, and gives them no name in the header."""
    are_distinct = len(set(cells)) == len(cells)
    return are_distinct and all(cell.isdecimal() or any_number(cell) is None for cell in cells)


def not_a_table(file: DataFile) -> Exception:
    return bad_data(
        f"'{file.name}' is not a table with features and a label. Give a CSV or .xlsx file with "
        "two rows and two columns or more, an .npz file, or images in a folder for each class. "
        "If its columns were not told apart, give the delimiter (`delimiter`)."
    )
