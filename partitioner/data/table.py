"""A data set as named arrays in a folder, and the facts that checks and previews need."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, NotRequired, cast

import numpy as np
from typing_extensions import TypedDict

from partitioner.data.file import DataFile
from partitioner.errors import StagecutError
from partitioner.wording import name_some, plural

_SCAN_BYTES = 32 * 1024**2
_ROW_NAMES = {"images": "image", "text": "line"}


def bad_data(detail: str) -> StagecutError:
    return StagecutError("invalid_data", detail)


def choose_sheet(file: DataFile, names: list[str], kind: str) -> str:
    """The one that the options name, or the only one."""
    wanted = (file.sheet or "").strip().casefold()
    found = [name for name in names if not wanted or name.strip().casefold() == wanted]
    if len(found) == 1:
        return found[0]
    problem = f"has no {kind} '{file.sheet}'" if wanted else f"holds {len(names)} {kind}s"
    raise bad_data(f"'{file.name}' {problem}. Choose one of {name_some(names, 20)} (`sheet`).")


class ArrayFacts(TypedDict):
    name: str
    file: str
    shape: tuple[int, ...]
    dtype: str
    low: float
    high: float
    whole: bool
    first_gap: int | None


@dataclass(frozen=True)
class StoredArray:
    """`file` is an .npy file in the table's folder."""

    name: str
    file: str
    shape: tuple[int, ...]
    dtype: str
    low: float = 0.0
    high: float = 0.0
    whole: bool = True
    first_gap: int | None = None

    @property
    def is_text(self) -> bool:
        return self.dtype.startswith(("str", "bytes"))

    def lies_in(self, low: float, high: float) -> bool:
        return low <= self.low <= self.high <= high


ImageShape = tuple[int, int, int]


@dataclass(frozen=True)
class Needs:
    """What a job asks of a reading.

    Images are decoded to `image_shape`, in the way of `resizing`, and only described without one.
    A height of 0 stands for the first image's size. `group_column` is kept as an array of its own.
    Where `labels` are not needed, a table of just `features` columns has none. A model's `columns`
    are taken by name. Their labels are in `label_column` or a usual one, and None asks for none.
    `label_type` holds where the file's options give none.
    """

    image_shape: ImageShape | None = None
    group_column: str | None = None
    labels: bool = True
    features: int | None = None
    most_images: int | None = None
    resizing: Mapping[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    label_column: str | None = None
    label_type: Literal["classes"] | None = None


class DataContents(TypedDict):
    """What a reading found. `columns` are a table's features, or the names of the arrays."""

    rows: int
    validation_rows: int
    columns: list[str]
    label_column: str | None
    # In the order of their numbers, each with its count of training rows.
    classes: dict[str, int]
    left_out: list[str]


def contents_of(rows: int, columns: Iterable[str] = (), validation_rows: int = 0) -> DataContents:
    return {
        "rows": rows,
        "validation_rows": validation_rows,
        "columns": list(columns),
        "label_column": None,
        "classes": {},
        "left_out": [],
    }


class Thumbnail(TypedDict):
    label: str
    url: str


class DataPreview(TypedDict, total=False):
    """Either `images`, or a table's first `rows` in the columns that are `shown`."""

    images: list[Thumbnail]
    columns: list[str]
    label_column: str | None
    shown: list[str]
    rows: list[list[str]]


class DataFacts(TypedDict):
    kind: str
    classes: list[str]
    notes: list[str]
    preview: DataPreview
    # Absent from data sets that version 0.1.0 read.
    contents: NotRequired[DataContents | None]
    arrays: list[ArrayFacts]


@dataclass(frozen=True)
class Table:
    """`classes` name the labels 0, 1, ... where the file had text."""

    kind: str
    arrays: tuple[StoredArray, ...]
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    preview: DataPreview = field(default_factory=DataPreview)
    contents: DataContents | None = None

    def report(self) -> list[str]:
        """Sentences: what was read, what was left out, and what was decided on the way."""
        if self.contents is None:
            return list(self.notes)
        left_out = [f"Left out: {item}." for item in self.contents["left_out"]]
        return [self._summary(self.contents), *left_out, *self.notes]

    def _summary(self, contents: DataContents) -> str:
        names, label_column = contents["columns"], contents["label_column"]
        found = plural(contents["rows"], _ROW_NAMES.get(self.kind, "row"))
        if self.kind == "csv":
            found += f" of {plural(len(names), 'feature')} ({name_some(names)})"
        elif self.kind not in _ROW_NAMES:
            found += f" from the arrays {name_some(names, 10)}"
        if label_column:
            found += f", labelled by '{label_column}'"
        if self.classes:
            found += f", in {plural(len(self.classes), 'class')} ({name_some(self.classes, 12)})"
        elif label_column:
            labels = self.arrays[1]
            found += f" with numbers from {labels.low:.7g} to {labels.high:.7g}"
        if held_out := contents["validation_rows"]:
            found += f", and {held_out:,} more to validate on"
        return f"Read {found}."

    def to_dict(self) -> DataFacts:
        lists = {"classes": list(self.classes), "arrays": [asdict(a) for a in self.arrays]}
        return cast(DataFacts, {**asdict(self), **lists, "notes": self.report()})

    @classmethod
    def from_dict(cls, facts: DataFacts) -> "Table":
        arrays = tuple(replace(StoredArray(**a), shape=tuple(a["shape"])) for a in facts["arrays"])
        return cls(facts["kind"], arrays, tuple(facts["classes"]), tuple(facts["notes"]))


def survey(name: str, path: Path) -> StoredArray:
    """Read an .npy file piece by piece, so that its size does not matter."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    described = name, path.name, array.shape, array.dtype.name
    if array.dtype.kind in "SU" or not array.ndim or not array.size:
        return StoredArray(*described)
    if array.dtype.kind not in "biuf":
        raise bad_data(f"The array '{name}' holds {array.dtype}. Convert it to plain numbers.")
    low, high, whole, gap = math.inf, -math.inf, True, None
    rows = max(1, _SCAN_BYTES // array[:1].nbytes)
    for start in range(0, len(array), rows):
        # Mapped anew each time, so that the pages read so far are let go.
        piece = np.load(path, mmap_mode="r")[start : start + rows]
        if piece.dtype.kind == "f":
            finite = np.isfinite(piece).reshape(len(piece), -1).all(axis=1)
            if gap is None and not finite.all():
                gap = start + int(finite.argmin())
            piece = np.nan_to_num(piece, posinf=0, neginf=0)
            whole = whole and bool((piece == np.rint(piece)).all())
        low, high = min(low, float(piece.min())), max(high, float(piece.max()))
    return StoredArray(*described, low, high, whole, gap)


def store_array(name: str, values: Any, path: Path) -> StoredArray:
    array = np.asarray(values)
    np.save(path, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return survey(name, path)


def write_npy_header(file: BinaryIO, dtype: str, shape: tuple[int, ...]) -> None:
    """NumPy pads the header so that the row count can grow in place."""
    header = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def store_arrays(arrays: Mapping[str, Any], folder: Path) -> tuple[StoredArray, ...]:
    numbered = enumerate(arrays.items())
    return tuple(
        store_array(key, values, folder / f"array_{n}.npy") for n, (key, values) in numbered
    )
