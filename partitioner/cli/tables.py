"""Columns of figures for a terminal."""

import re
from collections.abc import Iterable, Iterator, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Its lines, and an empty one."""
    cells = [list(map(str, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    yield ""


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def milliseconds(*times: float) -> list[str]:
    return [f"{time:.2f}" for time in times]


def sentences(text: str) -> list[str]:
    """To print each on a line of its own."""
    return re.split(r"(?<=\.) (?=[A-Z])", text)
