"""A data set's file, with the options that say how to read it."""

import io
import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError
from partitioner.wording import name_some

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
DECIMAL_MARKS = {"point": ".", "comma": ","}
CHOICES = {
    "label_type": ("classes", "numbers", "none"),
    "delimiter": tuple(DELIMITERS),
    "decimal": tuple(DECIMAL_MARKS),
    "class_folders": ("outer", "inner"),
}


@dataclass(frozen=True)
class DataFile:
    """A file or folder of data. An option that is left out is taken from the file, and reported.

    `label_type` is "classes", "numbers" or "none". `header` says whether a table's first row names
    its columns, after `skip_lines` lines. `sheet` chooses a sheet of a workbook or a table of a
    zip. `class_folders` says whether the "outer" or "inner" of nested folders are the classes.
    `name` is what messages call the file.
    """

    path: str | os.PathLike[str]
    _: KW_ONLY
    label_column: str | None = None
    ignore_columns: Sequence[str] = ()
    label_type: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    class_folders: str | None = None
    name: str = ""

    def __post_init__(self) -> None:
        ignored = self.ignore_columns or ()
        self._set("ignore_columns", (ignored,) if isinstance(ignored, str) else tuple(ignored))
        self._set("name", self.name or Path(self.path).absolute().name)
        for option, marks in (("delimiter", DELIMITERS), ("decimal", DECIMAL_MARKS)):
            words = {mark: word for word, mark in marks.items()}
            self._set(option, words.get(getattr(self, option), getattr(self, option)))
        for option, known in CHOICES.items():
            if (value := getattr(self, option)) not in (None, *known):
                raise _invalid(f"{option} must be one of {name_some(known)}, not '{value}'.")
        if self.header not in (None, True, False):
            raise _invalid(f"header must be True or False, not '{self.header}'.")
        if not isinstance(self.skip_lines or 0, int) or (self.skip_lines or 0) < 0:
            raise _invalid(f"skip_lines must be a whole number from 0, not {self.skip_lines}.")
        if self.label_type == "none" and self.label_column:
            raise _invalid("A label column is named, and the label type is 'none'. Give only one.")
        if self.encoding:
            _check_encoding(self.encoding)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def _set(self, option: str, value: Any) -> None:
        object.__setattr__(self, option, value)


READING_OPTIONS = tuple(f.name for f in fields(DataFile) if f.name not in ("path", "name"))

Data = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any]


def given_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The reading options among `options` that are set."""
    return {
        key: options[key] for key in READING_OPTIONS if options.get(key) not in (None, "", (), [])
    }


def other_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in READING_OPTIONS}


def with_options(data: Any, options: Mapping[str, Any]) -> Any:
    """A path as a DataFile, with these options over its own. Anything else stays as it is."""
    if isinstance(data, DataFile):
        return replace(data, **given_options(options))
    return DataFile(data, **given_options(options)) if isinstance(data, str | os.PathLike) else data


def _check_encoding(name: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise _invalid(f"There is no encoding '{name}'. Give one such as 'cp1251'.") from None


def _invalid(detail: str) -> StagecutError:
    return StagecutError("invalid_parameter", detail)
