"""Reads what a user gives to a bundle's script: arrays, pictures, a plain CSV file or text."""

import csv
import re
from pathlib import Path

import numpy as np

from .feeding import Feeder, Files, Request, as_files, is_picture_name

_ARRAYS = re.compile(rb"PK[\x03\x05]|\x93NUMPY")
_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*|BM....\0\0\0\0|P[56]\s\d+\s\d+\s",
    re.DOTALL,
)
_PHONE_PICTURE = re.compile(rb"....ftyp(hei[cx]|mif1|avif)", re.DOTALL)
_NUMBERS = re.compile(rb"\s*\d+[,;\t ][\d.,;\s]*")
_LOOKED_AT_BYTES = 1 << 16
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_OTHERWISE = "`stagecut run` reads more kinds of table."


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def is_picture(path: Path) -> bool:
    head = _head(path)
    if _PHONE_PICTURE.match(head):
        raise ValueError(f"'{path.name}' is an HEIC or AVIF picture. Save it as JPEG or PNG.")
    return bool(_PICTURE.match(head))


def read_request(feeder: Feeder, path: Path) -> Request:
    if path.is_dir():
        found = (file for file in path.rglob("*") if file.is_file())
        files = as_files({str(file.relative_to(path)): file for file in found})
        return feeder.pictures(pictures_among(files, path.name, feeder))
    if _ARRAYS.match(_head(path)):
        return feeder.arrays(np.load(path))
    if is_picture(path):
        return feeder.pictures(as_files({path.name: path}))
    if is_text_for(feeder, path, path.name):
        require_no_table(path.name)
        return feeder.texts(read_lines(path))
    return feeder.rows(_read_rows(read_lines(path), feeder))


def is_text_for(feeder: Feeder, path: Path, name: str) -> bool:
    """A model with one input of tokens also takes their numbers, as a table."""
    if not feeder.takes_text or feeder.tokenizer is None or len(feeder.ports) > 1:
        return feeder.takes_text
    with path.open("rb") as file:
        lines = file.read(_LOOKED_AT_BYTES).strip().splitlines()
    return not name.lower().endswith(_TABLE_SUFFIXES) and not (
        lines and _NUMBERS.fullmatch(lines[-1])
    )


def require_no_table(name: str) -> None:
    """Its header and labels would pass for text."""
    if name.lower().endswith(_TABLE_SUFFIXES):
        raise ValueError(f"The model takes text. Save '{name}' as .txt, with one on each line.")


def pictures_among(files: Files, name: str, feeder: Feeder) -> Files:
    visible = [p for p in sorted(files) if not any(part[0] == "." for part in p.parts)]
    pictures = {path: files[path] for path in visible if is_picture_name(path)}
    if not pictures:
        raise ValueError(f"'{name}' holds no pictures. Give some, or a file of inputs.")
    if others := [str(path) for path in visible if path not in pictures]:
        feeder.note(
            f"Left out, as they are not pictures: {len(others)} files, such as {others[:3]}."
        )
    return pictures


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Those that are not blank."""
    try:
        text = path.read_text(encoding or "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"The file is not a picture, an .npz file or text in {encoding or 'UTF-8'}. Save it "
            "as one of those."
        )
    return [line.strip() for line in text.split("\n") if line.strip()]


def _read_rows(lines: list[str], feeder: Feeder) -> np.ndarray:
    """A first line that is not all numbers is the header."""
    columns = feeder.ports[0].get("columns", ())
    if not lines:
        raise ValueError("The file is empty. Give a row of numbers for each sample.")
    delimiter = next((mark for mark in "\t;" if mark in lines[-1]), ",")
    table = list(filter(any, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    if len(table) > 1 and len(table[0]) > 1 and table[0] == [*map(str, range(len(table[0])))]:
        feeder.note("The first line numbers the columns, as pandas does, and is not a sample.")
        del table[0]
    has_header = bool(table) and any(_number(cell) is None for cell in table[0])
    names = [cell.strip().casefold() for cell in table.pop(0)] if has_header else []
    if not table:
        raise ValueError(f"The file has no row of numbers. {_OTHERWISE}")
    wanted = list(range(len(names or table[0])))
    if names and columns:
        if missing := [name for name in columns if name.casefold() not in names]:
            raise ValueError(f"The table lacks the model's columns {missing[:10]}. {_OTHERWISE}")
        wanted = [names.index(name.casefold()) for name in columns]
    for number, row in enumerate(table, 1):
        if len(row) != len(names or table[0]) or None in (_number(row[n]) for n in wanted):
            raise ValueError(
                f"Row {number} does not have a plain number, with a decimal point, in each "
                f"column that is needed. {_OTHERWISE}"
            )
    return np.array([[float(row[n]) for n in wanted] for row in table], "float32")


def _number(cell: str) -> float | None:
    try:
        value = float(cell)
    except ValueError:
        return None
    return value if np.isfinite(value) else None
