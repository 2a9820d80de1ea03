"""Numbers as people and spreadsheets write them."""

import re
from collections import Counter
from collections.abc import Iterable

from partitioner.data.table import bad_data

_SPACES = " \u00a0\u202f\u2009'\u2019"
_GROUPED = {
    ".": re.compile(rf"[-+]?[1-9]\d{{0,2}}([,{_SPACES}]\d{{3}})+(\.\d*)?"),
    ",": re.compile(rf"[-+]?[1-9]\d{{0,2}}([.{_SPACES}]\d{{3}})+(,\d*)?"),
}
_PLAIN = {
    mark: re.compile(rf"[-+]?(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?") for mark in ".,"
}
_WITH_UNIT = re.compile(r"([-+\u2212]?)([^\d.,+\u2212-]*)([-+\u2212]?[.,]?\d(?:.*\d)?)(\D*)")
_TRUTH = {"true": 1.0, "false": 0.0}
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?")
_SHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!")
_ENOUGH_VOTES = 200


class StoredNumber(str):
    """A cell that a workbook holds as a number, so that its point is never a thousands mark."""


def to_number(cell: str, decimal: str) -> float | None:
    if (decimal == "." and "_" not in cell) or isinstance(cell, StoredNumber):
        try:
            return float(cell)
        except ValueError:
            pass
    text = cell.replace("\u2212", "-")
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^-+\d{decimal}]", "", text)
    if _PLAIN[decimal].fullmatch(text):
        return float(text.replace(",", "."))
    return _TRUTH.get(text.lower())


def any_number(cell: str) -> float | None:
    """Its value with either decimal mark."""
    value = to_number(cell, ".")
    return to_number(cell, ",") if value is None else value


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_sheet_error(cell: str) -> bool:
    return cell in _SHEET_ERRORS


def split_unit(cell: str) -> tuple[str, str]:
    """The number and the unit of an amount such as -$5 or 3.5 kg. Other cells have no unit."""
    match = None if any_number(cell) is not None else _WITH_UNIT.fullmatch(cell)
    if match is None or any_number(match[1] + match[3]) is None:
        return cell, ""
    return match[1] + match[3], (match[2] + match[4]).strip()


def find_decimal_mark(cells: Iterable[tuple[int, str]], points_are_decimal: bool) -> str:
    """The mark that the cells, each with its line, can be read with."""
    votes: Counter[str] = Counter()
    unclear = None
    for line, cell in cells:
        with_point, with_comma = to_number(cell, "."), to_number(cell, ",")
        if (with_point is None) != (with_comma is None):
            votes["," if with_point is None else "."] += 1
        elif with_point != with_comma and ("," in cell or not points_are_decimal):
            unclear = unclear or (line, cell)
        if votes.total() >= _ENOUGH_VOTES:
            break
    if votes or unclear is None:
        return max(".,", key=votes.__getitem__)
    raise bad_data(
        f"'{unclear[1]}' on line {unclear[0]} may have a decimal mark or a thousands mark, and no "
        'other value tells which. Give the decimal mark (`decimal="point"` or `decimal="comma"`).'
    )
