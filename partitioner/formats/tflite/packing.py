"""Flatbuffers as the C++ library writes them, and models whose weights never pass through one."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

# It says that a file's weights lie behind its flatbuffer.
BUFFER_LOCATION = b"buffer_location"
MAX_FLATBUFFER_BYTES = 2**31 - 2
_DATA_ALIGNMENT = 16
# Less than this stays within the flatbuffer, where every tool looks for shapes and axes.
_LEAST_APPENDED_BYTES = 1024
_LEAST_HOLE_BYTES = 1024**2


class AlignedBuilder(flatbuffers.Builder):  # type: ignore[misc]
    """Kernels read weights in place, and Python's builder ignores the schema's `force_align`."""

    def CreateNumpyVector(self, x: Any) -> Any:
        if x.dtype == "uint8":
            self.Prep(_DATA_ALIGNMENT, x.nbytes)
        return super().CreateNumpyVector(x)


class _Layout(flatbuffers.Builder):  # type: ignore[misc]
    """A model's tables, with its vectors of bytes placed after them and not copied."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self._vectors: list[tuple[int, Any]] = []
        self._tail = 0
        self.Prep(_DATA_ALIGNMENT, 0)
        self.Finish(model.Pack(self), file_identifier=b"TFL3")
        self.size: int = self.Offset() + _padded(self._tail)

    def CreateNumpyVector(self, x: Any) -> Any:
        if x.dtype != "uint8":
            return super().CreateNumpyVector(x)
        start = _padded(self._tail)
        self._vectors.append((start, x))
        self._tail = start + x.size
        if self._tail > MAX_FLATBUFFER_BYTES:
            return -1  # no offset reaches it, so this layout is only good for its size
        return 4 - start  # an offset counts back from the builder's end, to the vector's length

    def parts(self) -> Iterator[tuple[int, Any]]:
        """Each with its position in the file."""
        yield 0, self.Output()
        for start, vector in self._vectors:
            yield self.Offset() + start - 4, vector.size.to_bytes(4, "little")
            yield self.Offset() + start, vector


def write_model(model: Any, path: Path, hollow: bool = False) -> None:
    """A `hollow` file has holes for its weights. It takes no space, and runs on zeros."""
    layout = _Layout(model)
    if layout.size <= MAX_FLATBUFFER_BYTES:
        parts = list(layout.parts())
    else:
        # The size of the flatbuffer does not depend on where the weights start.
        start = _Layout(_without_weights(model, _DATA_ALIGNMENT)[0]).size
        model, appended = _without_weights(model, start)
        parts = [*_Layout(model).parts(), *appended]
    kept = [part for part in parts[1:] if not hollow or len(part[1]) < _LEAST_HOLE_BYTES]
    with path.open("wb") as file:
        for position, data in (parts[0], *kept):
            file.seek(position)
            file.write(data)
        file.truncate(_padded(parts[-1][0] + len(parts[-1][1])))


def _without_weights(model: Any, start: int) -> tuple[Any, list[tuple[int, Any]]]:
    """A copy that gives its weights by offset and size, and those by their positions."""
    appended: list[tuple[int, Any]] = []

    def moved(table: Any, field: str, offset: str, size: str) -> Any:
        nonlocal start
        data = getattr(table, field)
        if data is None or len(data) < _LEAST_APPENDED_BYTES:
            return table
        table = copy.copy(table)
        vars(table).update({field: None, offset: start, size: len(data)})
        appended.append((start, data))
        start = _padded(start + len(data))
        return table

    result = copy.copy(model)
    described = {entry.buffer for entry in model.metadata or ()}
    result.buffers = [
        buffer if index in described else moved(buffer, "data", "offset", "size")
        for index, buffer in enumerate(model.buffers)
    ]
    result.subgraphs = [copy.copy(graph) for graph in model.subgraphs]
    for graph in result.subgraphs:
        graph.operators = [
            moved(operator, "customOptions", "largeCustomOptionsOffset", "largeCustomOptionsSize")
            for operator in graph.operators
        ]
    add_metadata(result, BUFFER_LOCATION, b"outside flatbuffers")
    return result, appended


def add_metadata(model: Any, name: bytes, content: bytes) -> None:
    model.metadata = [*(model.metadata or ()), schema.MetadataT(name, len(model.buffers))]
    model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))


def _padded(end: int) -> int:
    """An aligned position with room before it: for a length, and for kernels that read ahead."""
    return end + _DATA_ALIGNMENT + -end % _DATA_ALIGNMENT
