"""Files with a text on each line."""

import re
from pathlib import Path

from partitioner import limits
from partitioner.data.file import DataFile, given_options
from partitioner.data.numbers import any_number
from partitioner.data.table import DataPreview, Table, bad_data, contents_of
from partitioner.runtime.sources import read_lines, require_no_table
from partitioner.wording import byte_size

_PREVIEW_LINES, _PREVIEW_CHARACTERS = 20, 300
_MOST_NUMBERS = 0.25
_OF_TEXT = {"encoding", "label_type"}


def is_prose(file: DataFile) -> bool:
    """A .txt file that is mostly words, and that no option calls a table."""
    if Path(file.name).suffix.lower() != ".txt" or given_options(dict(file)).keys() - _OF_TEXT:
        return False
    with Path(file).open(encoding=file.encoding or "utf-8-sig", errors="replace") as text:
        start = text.read(1 << 16)
    words = re.findall(r"[^\s,;|]+", start)
    numbers = sum(any_number(word) is not None for word in words)
    return "\0" not in start and numbers < _MOST_NUMBERS * len(words)


def read_texts(file: DataFile) -> list[str]:
    path = Path(file).expanduser()
    if (size := path.stat().st_size) > limits.MAX_TEXT_BYTES:
        raise bad_data(
            f"'{file.name}' has {byte_size(size)}, and the limit for text is "
            f"{byte_size(limits.MAX_TEXT_BYTES)}. Give a part of it."
        )
    try:
        require_no_table(file.name)
    except ValueError as error:
        raise bad_data(str(error)) from None
    try:
        lines = read_lines(path, file.encoding)
    except ValueError as error:
        raise bad_data(f"'{file.name}': {error} Or give its encoding (`encoding`).") from None
    if not lines:
        raise bad_data(f"'{file.name}' is empty. Give a text on each line.")
    return lines


def text_table(file: DataFile) -> Table:
    lines = read_texts(file)
    rows = [[line[:_PREVIEW_CHARACTERS]] for line in lines[:_PREVIEW_LINES]]
    preview: DataPreview = {"shown": ["Text"], "rows": rows}
    return Table("text", (), preview=preview, contents=contents_of(len(lines)))
