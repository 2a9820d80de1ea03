"""The TFLITE_METADATA entry, which tells apps how to prepare inputs and read outputs.

It is a flatbuffer of its own, and lists inputs and outputs by position. LiteRT does not ship its
schema. A stage's entry embeds the model's, and points at the tables in it that still hold.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from partitioner.formats.tflite.packing import AlignedBuilder

NAME = b"TFLITE_METADATA"
_IDENTIFIER = b"M001"
# The slots of ModelMetadata and SubGraphMetadata. Each holds an offset.
_MODEL_SLOTS, _SUBGRAPHS = 8, 3
_SUBGRAPH_SLOTS = 10
_INPUT_SLOTS, _OUTPUT_SLOTS = (2, 5, 7), (3, 6, 8)  # tensors, process units, tensor groups


@dataclass(frozen=True)
class Side:
    """A stage's inputs or outputs: the names, and each one's position among the model's own."""

    names: Sequence[str]
    positions: Sequence[int | None]
    model_count: int

    @property
    def is_whole(self) -> bool:
        return set(self.positions) >= set(range(self.model_count))


def for_stage(content: bytes, main: int, inputs: Side, outputs: Side) -> bytes:
    if content[4:8] != _IDENTIFIER:
        raise ValueError("it is not of a known version")
    editor = _Editor(content)
    root = editor.follow(0)
    model = editor.offsets(root, _MODEL_SLOTS)
    subgraphs = editor.items(root, _SUBGRAPHS)
    model[_SUBGRAPHS] = 0
    if main < len(subgraphs):
        graph = editor.offsets(subgraphs[main], _SUBGRAPH_SLOTS)
        for side, (tensors, *joint) in ((inputs, _INPUT_SLOTS), (outputs, _OUTPUT_SLOTS)):
            graph[tensors] = editor.describe(side, editor.items(subgraphs[main], tensors))
            if not side.is_whole:
                for slot in joint:
                    graph[slot] = 0
        model[_SUBGRAPHS] = editor.vector([editor.table(graph)])
    return editor.finish(editor.table(model))


class _Editor:
    """A position counts from the start of the old entry, an offset from the end of the new one."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._builder = AlignedBuilder(len(content) + 1024)
        embedded = self._builder.CreateNumpyVector(np.frombuffer(content, np.uint8))
        self._start: int = embedded - 4  # past the vector's length

    def follow(self, position: int) -> int:
        target = int(self._at(0).Indirect(position))
        if target >= len(self._content):
            raise ValueError("it points past its end")
        return target

    def offsets(self, table: int, count: int) -> list[int]:
        """What each slot of an old table points at, or zero."""
        entries = [self._at(table).Offset(4 + 2 * slot) for slot in range(count)]
        return [entry and self._start - self.follow(table + entry) for entry in entries]

    def items(self, table: int, slot: int) -> list[int]:
        """The positions of the tables in a vector."""
        place = self._at(table)
        if not (entry := place.Offset(4 + 2 * slot)):
            return []
        return [self.follow(place.Vector(entry) + 4 * n) for n in range(place.VectorLen(entry))]

    def describe(self, side: Side, described: list[int]) -> int:
        """The model's own tensors keep their descriptions. A boundary gets only its name."""
        tables = []
        for name, position in zip(side.names, side.positions, strict=True):
            if position is not None and position < len(described):
                tables.append(self._start - described[position])
            else:
                tables.append(self.table([self._builder.CreateString(name)]))
        return self.vector(tables)

    def table(self, offsets: list[int]) -> int:
        self._builder.StartObject(len(offsets))
        for slot, offset in enumerate(offsets):
            self._builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return int(self._builder.EndObject())

    def vector(self, offsets: list[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def finish(self, root: int) -> bytes:
        self._builder.Finish(root, file_identifier=_IDENTIFIER)
        return bytes(self._builder.Output())

    def _at(self, position: int) -> Any:
        return flatbuffers.Table(self._content, position)
