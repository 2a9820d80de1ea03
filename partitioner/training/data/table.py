"""A data set as named arrays in a folder, and the facts that checks and previews need."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.errors import StagecutError

_SCAN_BYTES = 32 * 1024**2


def bad_data(detail: str) -> StagecutError:
    return StagecutError("invalid_data", detail)


@dataclass(frozen=True)
class Column:
    """One array. `file` is an .npy file in the table's folder."""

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


@dataclass(frozen=True)
class Table:
    """`classes` name the labels 0, 1, ... where the file had text."""

    kind: str
    columns: tuple[Column, ...]
    classes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    preview: dict[str, Any] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        facts = asdict(self)
        facts["arrays"] = facts.pop("columns")
        return facts

    @classmethod
    def from_dict(cls, facts: Mapping[str, Any]) -> "Table":
        columns = tuple(Column(**{**c, "shape": tuple(c["shape"])}) for c in facts["arrays"])
        return cls(facts["kind"], columns, tuple(facts["classes"]), tuple(facts["notes"]))


def survey(name: str, path: Path) -> Column:
    """Read an .npy file piece by piece, so that its size does not matter."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    described = name, path.name, array.shape, array.dtype.name
    if array.dtype.kind in "SU" or not array.ndim or not array.size:
        return Column(*described)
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
    return Column(*described, low, high, whole, gap)


def store_arrays(arrays: Mapping[str, Any], folder: Path) -> tuple[Column, ...]:
    columns = []
    for index, (name, array) in enumerate(arrays.items()):
        array = np.asarray(array)
        path = folder / f"array_{index}.npy"
        np.save(path, array.astype(str) if array.dtype == object else array, allow_pickle=False)
        columns.append(survey(name, path))
    return tuple(columns)
