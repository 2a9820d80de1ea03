"""Reads which tensors enter and leave a .tflite file, for an engine that runs without LiteRT."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path

from . import Options

# The numbers of the fields in TFLite's schema.
_SUBGRAPHS, _SIGNATURES = 2, 7
_OF_SUBGRAPH = {"inputs": 1, "outputs": 2}
_OF_SIGNATURE = {"inputs": 0, "outputs": 1}
_NAME, _TENSOR = 0, 1


@dataclass(frozen=True)
class _Table:
    content: mmap.mmap
    start: int

    def _read(self, form: str, at: int) -> int:
        return int(struct.unpack_from(form, self.content, at)[0])

    def _place(self, field: int) -> int | None:
        """A field that has its default is left out."""
        layout, entry = self.start - self._read("<i", self.start), 4 + 2 * field
        offset = self._read("<H", layout + entry) if entry < self._read("<H", layout) else 0
        return self.start + offset if offset else None

    def _items(self, field: int, size: int) -> range:
        if (place := self._place(field)) is None:
            return range(0)
        start = place + self._read("<I", place)
        return range(start + 4, start + 4 + size * self._read("<I", start), size)

    def number(self, field: int) -> int:
        place = self._place(field)
        return 0 if place is None else self._read("<I", place)

    def numbers(self, field: int) -> list[int]:
        return [self._read("<i", at) for at in self._items(field, 4)]

    def text(self, field: int) -> str:
        return bytes(self.content[at] for at in self._items(field, 1)).decode()

    def tables(self, field: int) -> list["_Table"]:
        return [_Table(self.content, at + self._read("<I", at)) for at in self._items(field, 4)]


def positions(path: Path, options: Options, side: str) -> list[int]:
    """Where each of a stage's "inputs" or "outputs" stands among the file's distinct ones.

    A converted file lists them in any order, and only its signature has their names.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        model = _Table(content, int.from_bytes(content[:4], "little"))
        wanted = listed = model.tables(_SUBGRAPHS)[0].numbers(_OF_SUBGRAPH[side])
        if side in options:
            entries = model.tables(_SIGNATURES)[0].tables(_OF_SIGNATURE[side])
            by_name = {entry.text(_NAME): entry.number(_TENSOR) for entry in entries}
            wanted = [by_name[name] for name in options[side]]
    distinct = list(dict.fromkeys(listed))
    return [distinct.index(tensor) for tensor in wanted]
