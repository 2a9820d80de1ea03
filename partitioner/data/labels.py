"""A table's labels as numbers or as classes."""

import string
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from partitioner.data.numbers import split_unit, to_number
from partitioner.data.table import bad_data
from partitioner.wording import name_some

_FEW_CLASSES = 20
_SAY_WHICH = 'Say what the labels are (`label_type="numbers"` or `label_type="classes"`).'


@dataclass(frozen=True)
class Labels:
    """`values` has one for each distinct text. `classes` is empty for numbers."""

    values: Any
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def interpret_labels(
    first_lines: Mapping[str, int], rows: int, decimal: str, label_type: str | None
) -> Labels:
    """`first_lines` holds each distinct label, with the line where it first stands."""
    texts = list(first_lines)
    if label_type == "classes":
        return _as_classes(texts, decimal)
    if label_type == "numbers" or _are_numbers(first_lines, rows, decimal):
        return _as_numbers(first_lines, decimal)
    if len(texts) > max(_FEW_CLASSES, rows / 2):
        raise bad_data(
            f"The {rows:,} rows have {len(texts):,} different labels, such as '{texts[0][:40]}', "
            "and each would be a class. Choose another label column (`label_column`), or confirm "
            'that they are classes (`label_type="classes"`).'
        )
    return _as_classes(texts, decimal)


def _are_numbers(first_lines: Mapping[str, int], rows: int, decimal: str) -> bool:
    words = [text for text in first_lines if to_number(text, decimal) is None]
    if 2 * len(words) < len(first_lines):
        return True
    amounts = {text: pair for text in words if (pair := split_unit(text))[1]}
    if 2 * len(amounts) <= len(words):
        return False
    if all(_is_currency(sign) for _, unit in amounts.values() for sign in unit):
        return True
    one_unit = len({unit for _, unit in amounts.values()}) == 1
    seldom_repeated = one_unit and len(first_lines) > max(3, rows / 2)
    for text, (number, unit) in amounts.items():
        # 'class 2' and '3rd' are names. '2.5 kg' and '15%' may be either.
        has_sign = any(sign == "%" or _is_currency(sign) for sign in unit)
        if has_sign or seldom_repeated or not number.lstrip("-").isdecimal():
            raise bad_data(
                f"The label '{text[:40]}' on line {first_lines[text]} may be an amount with a unit "
                f"or the name of a class. {_SAY_WHICH}"
            )
    return False


def _is_currency(sign: str) -> bool:
    return unicodedata.category(sign) == "Sc"


def _as_numbers(first_lines: Mapping[str, int], decimal: str) -> Labels:
    """A unit is dropped only where it is the one unit, and most labels have it."""
    amounts = {text: split_unit(text) for text in first_lines}
    shared = Counter(unit for _, unit in amounts.values()).most_common(1)[0][0]
    values = []
    for text, (number, unit) in amounts.items():
        value = to_number(number, decimal) if unit in ("", shared) else None
        if value is None or not np.isfinite(value):
            raise bad_data(
                f"Line {first_lines[text]} has the label '{text[:40]}' among labels that are "
                f"numbers{f' in {shared!r}' if shared else ''}. Correct it, or say that the labels "
                'are classes (`label_type="classes"`).'
            )
        values.append(value)
    note = (
        f"The labels are read as numbers, without their '{shared}'. If they are classes, say so "
        '(`label_type="classes"`).'
    )
    return Labels(np.array(values, "float64"), notes=(note,) if shared else ())


def _as_classes(texts: list[str], decimal: str) -> Labels:
    numbers = [to_number(text, decimal) for text in texts]
    keys: list[Any] = [class_key(text) for text in texts] if None in numbers else numbers
    spelling = dict(zip(reversed(keys), reversed(texts), strict=True))
    number_of = {key: number for number, key in enumerate(sorted(spelling))}
    notes = []
    if merged := [text for text, key in zip(texts, keys, strict=True) if text != spelling[key]]:
        notes.append(
            "Labels that differ only in capitals, spaces or how they are typed count as one class: "
            f"{name_some(merged)}."
        )
    bare = {name: class_key(name).strip(string.punctuation) for name in spelling.values()}
    counts = Counter(bare.values())
    if None in numbers and (alike := [name for name in bare if counts[bare[name]] > 1]):
        notes.append(f"{name_some(sorted(alike))} count as separate classes. Check the spelling.")
    classes = tuple(unicodedata.normalize("NFC", str(spelling[key])) for key in number_of)
    return Labels(np.array([number_of[key] for key in keys]), classes, tuple(notes))


def class_key(name: str) -> str:
    """Names with the same key are one class."""
    return unicodedata.normalize("NFKC", " ".join(name.casefold().split()))
