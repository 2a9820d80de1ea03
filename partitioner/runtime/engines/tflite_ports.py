"""Reads which tensors enter and leave a .tflite file, for an engine that runs without LiteRT."""

import mmap
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from . import Options

# The numbers of the fields in TFLite's schema.
_SUBGRAPHS, _BUFFERS, _SIGNATURES = 2, 4, 7
_OF_SUBGRAPH = {"inputs": 1, "outputs": 2}
_OF_SIGNATURE = {"inputs": 0, "outputs": 1}
_TENSORS, _DATA = 0, 0
_NAME, _TENSOR = 0, 1
_SHAPE, _TYPE, _BUFFER = 0, 1, 2
_DTYPES = {0: "f4", 1: "f2", 2: "i4", 3: "u1", 4: "i8", 6: "?", 7: "i2", 9: "i1", 15: "u4"}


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

    def number(self, field: int, form: str = "<I") -> int:
        place = self._place(field)
        return 0 if place is None else self._read(form, place)

    def numbers(self, field: int) -> list[int]:
        return [self._read("<i", at) for at in self._items(field, 4)]

    def text(self, field: int) -> bytes:
        items = self._items(field, 1)
        return self.content[items.start : items.stop]

    def tables(self, field: int) -> list["_Table"]:
        return [_Table(self.content, at + self._read("<I", at)) for at in self._items(field, 4)]


def read_ports(path: Path, options: Options, side: str) -> list[Any]:
    """Where each of a stage's "inputs" or "outputs" stands among those that OpenVINO lists.

    It keeps the file's order, which is any order in a converted file, and lists a tensor only
    once. It leaves out an output that is a constant, so this gives the array itself for that.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        model = _Table(content, int.from_bytes(content[:4], "little"))
        graph = model.tables(_SUBGRAPHS)[0]
        wanted = listed = graph.numbers(_OF_SUBGRAPH[side])
        if side in options:
            entries = model.tables(_SIGNATURES)[0].tables(_OF_SIGNATURE[side])
            by_name = {e.text(_NAME).decode(): e.number(_TENSOR) for e in entries}
            wanted = [by_name[name] for name in options[side]]
        tensors, buffers = graph.tables(_TENSORS), model.tables(_BUFFERS)
        ports = {index: _constant(tensors[index], buffers) for index in listed}
    computed = [index for index, constant in ports.items() if constant is None]
    ports |= {index: position for position, index in enumerate(computed)}
    return [ports[index] for index in wanted]


def _constant(tensor: _Table, buffers: list[_Table]) -> Any:
    if not (data := buffers[tensor.number(_BUFFER)].text(_DATA)):
        return None
    return np.frombuffer(data, _DTYPES[tensor.number(_TYPE, "B")]).reshape(tensor.numbers(_SHAPE))
