"""Whether a row that holds numbers is a table's header or its first sample."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from partitioner.data.numbers import any_number, is_missing
from partitioner.data.rows import Row
from partitioner.data.table import bad_data

# A count from 0 this long is no coincidence.
_CERTAIN_COUNT = 4


class Body:
    """The rows below the first full one, which show what a sample looks like."""

    def __init__(self, rows: Sequence[Row], width: int) -> None:
        self.width = width
        self.columns = [[r.cells[n] for r in rows if n < len(r.cells)] for n in range(width)]
        self.numeric = [n for n, cells in enumerate(self.columns) if _mostly_numbers(cells)]

    def numbers_in(self, row: Row) -> dict[int, float]:
        """The row's numbers in the columns of numbers."""
        values = {n: any_number(row.cells[n]) for n in self.numeric if n < len(row.cells)}
        return {n: value for n, value in values.items() if value is not None}

    def words_in(self, row: Row) -> list[str]:
        """The row's text in the columns of numbers."""
        cells = (row.cells[n] for n in self.numeric if n < len(row.cells))
        return [cell for cell in cells if any_number(cell) is None and not is_missing(cell)]

    def is_text(self, row: Row) -> bool:
        """Names, units or a title, where a sample would have numbers."""
        return not self.numbers_in(row) and (bool(self.words_in(row)) or not self.numeric)

    def shares_text(self, row: Row) -> bool:
        """It has a label that other rows have too, which a row of units has not."""
        cells = self.outside_numbers(row).items()
        return any(not is_missing(cell) and self.columns[n].count(cell) > 1 for n, cell in cells)

    def outside_numbers(self, row: Row) -> dict[int, str]:
        """The row's cells in the columns of text."""
        return {n: cell for n, cell in enumerate(row.cells[: self.width]) if n not in self.numeric}

    def stands_out(self, column: int, cell: str) -> bool:
        """Whole among fractions, or far from the column's other values."""
        below = self.columns[column]
        if cell.isdecimal() and not any(other.lstrip("-+").isdecimal() for other in below):
            return True
        values = [value for value in map(any_number, below) if value is not None]
        low, high = min(values), max(values)
        # A few values say little about the range.
        margin = (high - low) * (1 if len(values) >= 10 else 20)
        return low < high and not low - margin <= (any_number(cell) or 0) <= high + margin


def _mostly_numbers(cells: list[str]) -> bool:
    given = [cell for cell in cells if not is_missing(cell)]
    return bool(given) and 2 * sum(any_number(cell) is not None for cell in given) >= len(given)


def is_header(row: Row, body: Body, known_names: Collection[str]) -> bool:
    """`known_names` are names of columns, in lower case. Raises where the row may be either."""
    numbers, words = body.numbers_in(row), body.words_in(row)
    others = body.outside_numbers(row)
    texts = {n: cell for n, cell in others.items() if cell and any_number(cell) is None}
    unique = [cell for n, cell in texts.items() if cell not in body.columns[n]]
    if any(cell.casefold() in known_names for cell in (*words, *unique)):
        return True
    if any(word.casefold() == "y" for word in words) or len(words) > len(numbers):
        return True
    if len(unique) < len(texts):
        return False

    outliers = sum(body.stands_out(n, row.cells[n]) for n in numbers)
    stands_out = bool(numbers) and 2 * outliers >= len(numbers)
    mostly_text = 2 * len(numbers) < body.width and len(words) + len(unique) > 1
    count = _length_of_count(row, body.width)
    has_index = count > 0 and not row.cells[0]
    heads_text = body.width - 1 not in body.numeric and not unique
    if has_index or count >= _CERTAIN_COUNT or (count > 1 and (stands_out or heads_text)):
        return True
    if mostly_text and (words or stands_out):
        return True

    pairs = list(pairwise(numbers.values()))
    in_order = len(pairs) > 1 and (all(a < b for a, b in pairs) or all(a > b for a, b in pairs))
    signs = sum((bool(unique), in_order, stands_out))
    may_be_count = count > 1 or (row.cells == ["0", "1"] and stands_out)
    if words or mostly_text or may_be_count or signs > 1:
        raise bad_data(
            f"Line {row.line} ({', '.join(row.cells)[:60]}) holds numbers, but differs from the "
            "rows below it, so it may be a header or a sample. Say which (`header=true` or "
            "`header=false`)."
        )
    return False


def _length_of_count(row: Row, width: int) -> int:
    """pandas names columns 0, 1, 2 and so on, after an unnamed index and before the labels."""
    *names, last = row.cells[:width]
    if not row.cells[0]:
        names = names[1:]
    is_count = names == [str(n) for n in range(len(names))]
    may_name_labels = any_number(last) is None or last in ("0", str(len(names)))
    return len(names) if is_count and may_name_labels else 0
