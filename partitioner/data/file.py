"""A data set's file, with the options that say how to read it."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SkipValidation, model_validator

from partitioner.files import PathLike
from partitioner.spec import ONE_OR_MORE, Flag, JobLimit, Options, Spec, invalid, option

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
DECIMAL_MARKS = {"point": ".", "comma": ","}


def _spelled(marks: Mapping[str, str]) -> BeforeValidator:
    words = {mark: word for word, mark in marks.items()}
    return BeforeValidator(
        lambda given: words.get(given, given) if isinstance(given, str) else given
    )


class ReadingOptions(Spec):
    """How a file is read. What is left out is taken from the file, and reported."""

    label_column: Annotated[
        str | None, option("Label column", "The column that has the labels."), Flag(metavar="NAME")
    ] = None
    ignore_columns: Annotated[
        Sequence[str], ONE_OR_MORE, option("Columns to ignore"), Flag("--ignore-column", "NAME")
    ] = ()
    label_type: Annotated[
        Literal["classes", "numbers", "none"] | None,
        option("Labels", "What the labels are, if there are any."),
    ] = None
    header: Annotated[bool | None, option("Header", "Whether a table names its columns.")] = None
    skip_lines: Annotated[
        int | None, option("Lines to skip", "Lines above a table.", ge=0), JobLimit(1_000_000)
    ] = None
    delimiter: Annotated[
        Literal["comma", "semicolon", "tab", "bar", "space"] | None,
        _spelled(DELIMITERS),
        option("Delimiter", "What divides the columns of a CSV file."),
    ] = None
    decimal: Annotated[
        Literal["point", "comma"] | None, _spelled(DECIMAL_MARKS), option("Decimal mark")
    ] = None
    encoding: Annotated[str | None, option("Encoding", "Of a CSV file, such as cp1251.")] = None
    sheet: Annotated[str | None, option("Sheet", "A sheet of a workbook, or a table of a zip.")] = (
        None
    )
    class_folders: Annotated[
        Literal["outer", "inner"] | None,
        option("Class folders", "Which of nested folders are the classes."),
    ] = None

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: Options) -> Options:
        """Forms and stored data sets say "not set" with an empty text."""
        return {k: v for k, v in given.items() if k not in READING_OPTIONS or v != ""}

    @model_validator(mode="after")
    def _check_reading(self) -> Self:
        if self.label_type == "none" and self.label_column:
            raise invalid(
                '`label_column` and `label_type="none"` do not go together. Give only one.'
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise invalid(
                f"There is no encoding '{self.encoding}'. Give one such as 'cp1251'."
            ) from None
        return self


class DataFile(ReadingOptions):
    """A file or folder of data, with its reading options. Messages call it by `name`."""

    path: SkipValidation[PathLike] = Field(kw_only=False)
    name: str = ""

    if not TYPE_CHECKING:

        def __init__(self, path, *, name="", **options):
            super().__init__(path=path, name=name or Path(path).absolute().name, **options)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def replace(self, **changes: Any) -> "DataFile":
        return DataFile(**{**dict(self), **changes})


READING_OPTIONS = tuple(ReadingOptions.model_fields)

Data = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any]


def given_options(options: Mapping[str, Any]) -> Options:
    """The reading options among `options` that are set."""
    return {
        key: options[key] for key in READING_OPTIONS if options.get(key) not in (None, "", (), [])
    }


def with_options(data: Any, options: Mapping[str, Any]) -> Any:
    """A path as a DataFile, with these options over its own. Anything else stays as it is."""
    if isinstance(data, DataFile):
        return data.replace(**given_options(options))
    return DataFile(data, **given_options(options)) if isinstance(data, str | os.PathLike) else data
