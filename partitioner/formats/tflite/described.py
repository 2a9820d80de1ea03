"""A model's processing, from its TFLITE_METADATA entry and the files that are appended to it."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
from flatbuffers import number_types

from partitioner import limits
from partitioner.formats import tokenizer_files
from partitioner.formats.archives import ZIP_FAULTS
from partitioner.formats.base import Described
from partitioner.formats.sidecars import class_names
from partitioner.formats.tflite import task_metadata
from partitioner.formats.tflite.fields import indices
from partitioner.formats.tflite.flatbuffer import MALFORMED
from partitioner.formats.tflite.subgraph import Subgraph
from partitioner.graph.graph import Graph
from partitioner.graph.processing import Processing, with_picture

# Slots and numbers from TensorFlow Lite's metadata schema.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS, _INPUT_UNITS = 2, 3, 5
_CONTENT, _UNITS, _FILES = 3, 4, 6
_IMAGE = 2
_NORMALISATION, _BERT, _SENTENCE_PIECE, _REGEX = 1, 4, 5, 6
_FILE_NAME, _FILE_TYPE, _AXIS_LABELS = 0, 2, 2


@dataclass(frozen=True)
class _Table:
    content: bytes
    position: int

    def _field(self, slot: int) -> tuple[Any, int]:
        table = flatbuffers.Table(self.content, self.position)
        return table, table.Offset(4 + 2 * slot)

    def byte(self, slot: int) -> int:
        _, entry = self._field(slot)
        return entry and self.content[self.position + entry]

    def text(self, slot: int) -> str:
        table, entry = self._field(slot)
        return str(table.String(self.position + entry).decode()) if entry else ""

    def floats(self, slot: int) -> list[float]:
        table, entry = self._field(slot)
        return table.GetVectorAsNumpy(number_types.Float32Flags, entry).tolist() if entry else []

    def table(self, slot: int) -> "_Table | None":
        table, entry = self._field(slot)
        return _Table(self.content, table.Indirect(self.position + entry)) if entry else None

    def tables(self, slot: int) -> list["_Table"]:
        table, entry = self._field(slot)
        places = (table.Vector(entry) + 4 * n for n in range(entry and table.VectorLen(entry)))
        return [_Table(self.content, table.Indirect(place)) for place in places]

    def units(self, slot: int) -> dict[int, "_Table"]:
        """The options of its process units, by their kind."""
        return {unit.byte(0): options for unit in self.tables(slot) if (options := unit.table(1))}


def describe(path: Path, main: Subgraph, graph: Graph) -> Described:
    entries = {entry.name: entry.buffer for entry in main.model.metadata or ()}
    if task_metadata.NAME not in entries:
        return Described()
    try:
        content = main.model.buffers[entries[task_metadata.NAME]].data.tobytes()
        root = _Table(content, flatbuffers.Table(content, 0).Indirect(0))
        subgraphs = root.tables(_SUBGRAPHS)[main.number :]
        return _read(path, subgraphs[0], main, graph) if subgraphs else Described()
    except (KeyError, *MALFORMED, *ZIP_FAULTS) as error:
        raise ValueError(f"it cannot be read ({error})") from None


def _read(path: Path, subgraph: _Table, main: Subgraph, graph: Graph) -> Described:
    def described(slot: int, declared: Any) -> dict[str, _Table]:
        return dict(
            zip((main.ids[n] for n in indices(declared)), subgraph.tables(slot), strict=False)
        )

    inputs = described(_INPUTS, main.native.inputs)
    processing, units = Processing(), subgraph.units(_INPUT_UNITS)
    for position, port in enumerate(graph.inputs):
        if (tensor := inputs.get(port.tensor)) is None:
            continue
        own, content = tensor.units(_UNITS), tensor.table(_CONTENT)
        units |= own
        if content and content.byte(0) == _IMAGE and (scaling := own.get(_NORMALISATION)):
            mean, std = scaling.floats(0), scaling.floats(1)
            processing = with_picture(processing, position, {"mean": mean, "std": std})
    output = described(_OUTPUTS, main.native.outputs).get(graph.outputs[0].tensor)
    files = output.tables(_FILES) if output else []
    if labels := [file for file in files if file.byte(_FILE_TYPE) == _AXIS_LABELS]:
        processing["classes"] = class_names(_appended(path, labels[0]))
    text = _tokenizer(path, units)
    return Described(processing | text.processing, text.tokenizer, text.notes)


def _tokenizer(path: Path, units: dict[int, _Table]) -> Described:
    def lines(options: _Table, slot: int) -> list[str]:
        return _appended(path, options.tables(slot)[0]).decode().rstrip("\n").split("\n")

    if _BERT in units:
        return tokenizer_files.word_pieces([line.strip() for line in lines(units[_BERT], 0)])
    if _REGEX in units:
        return tokenizer_files.whole_words(lines(units[_REGEX], 1), units[_REGEX].text(0))
    if _SENTENCE_PIECE in units:
        note = "Its SentencePiece tokenizer is not read. Give it as a tokenizer.json (`tokenizer`)."
        return Described(notes=(note,))
    return Described()


def _appended(path: Path, file: _Table) -> bytes:
    with zipfile.ZipFile(path) as archive, archive.open(file.text(_FILE_NAME)) as member:
        return member.read(limits.MAX_PROCESSING_BYTES)
