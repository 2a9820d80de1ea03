"""A stage as a TFLite file, with all that the model says of itself and that holds for the stage."""

import os
import shutil
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner import limits
from partitioner.formats.archives import ZIP_FAULTS, check_expansion
from partitioner.formats.base import Piece
from partitioner.formats.tflite import task_metadata
from partitioner.formats.tflite.fields import indices
from partitioner.formats.tflite.flatbuffer import MALFORMED, text
from partitioner.formats.tflite.packing import BUFFER_LOCATION, add_metadata, write_model
from partitioner.formats.tflite.subgraph import Subgraph
from partitioner.formats.tflite.task_metadata import Side
from partitioner.formats.tflite.writing import PartWriter
from partitioner.graph.naming import NamePool

# These list the whole model's operators or tensors by position. The entry `debug_metadata` does
# not: operators point into it, so it stays valid.
_BY_POSITION = (b"model_control_dependencies", b"OfflineMemoryAllocation")


@dataclass(frozen=True)
class TflitePiece(Piece):
    """`associated` is the model's file, if a zip archive of labels and vocabularies ends it."""

    model: Any
    associated: Path | None
    notes: tuple[str, ...] = ()

    def save(self, stem: Path) -> Path:
        path = stem.with_suffix(".tflite")
        write_model(self.model, path)
        if self.associated:
            _append_files(self.associated, path)
        return path


def write_piece(
    path: Path,
    graph: Subgraph,
    operators: Sequence[Any],
    inputs: Sequence[str],
    outputs: Sequence[str],
) -> TflitePiece:
    """`path` is the model's file, and `inputs` and `outputs` are tensor ids."""
    writer = graph.writer(operators, inputs, outputs)
    if graph.signature is not None:
        writer.add_signature(
            graph.signature.signatureKey,
            _signature_names(inputs, graph.input_names),
            _signature_names(outputs, graph.output_names),
        )
    sides = _side(graph, inputs, graph.native.inputs), _side(graph, outputs, graph.native.outputs)
    notes = _carry_metadata(graph, writer, *sides)
    associated = path if zipfile.is_zipfile(path) else None
    if associated and not _has_sound_files(path):
        associated = None
        notes.append("the files that are appended to the model are left out, as they are corrupt.")
    return TflitePiece(writer.part, associated, tuple(notes))


def _signature_names(tensors: Sequence[str], original: dict[str, list[str]]) -> list[list[str]]:
    """A boundary goes by its id, unless the model's signature has given that name away."""
    pool = NamePool("#")
    for names in original.values():
        for name in names:
            pool.take(name)
    return [original.get(tensor) or [pool.take(tensor)] for tensor in tensors]


def _side(graph: Subgraph, tensors: Sequence[str], declared: Any) -> Side:
    keys = [graph.ids[index] for index in indices(declared)]
    return Side(tensors, [keys.index(key) if key in keys else None for key in tensors], len(keys))


def _carry_metadata(graph: Subgraph, writer: PartWriter, inputs: Side, outputs: Side) -> list[str]:
    """Returns a note for each entry that is left out."""
    notes = []
    for entry in graph.model.metadata or ():
        left_out = f"the metadata '{text(entry.name)}' is left out"
        if entry.name in _BY_POSITION:
            notes.append(f"{left_out}, as it holds only for the whole model.")
        elif entry.name != BUFFER_LOCATION:
            try:
                data = graph.model.buffers[entry.buffer].data
                content = b"" if data is None else data.tobytes()
                if entry.name == task_metadata.NAME:
                    content = task_metadata.for_stage(content, graph.number, inputs, outputs)
                add_metadata(writer.part, entry.name, content)
            except MALFORMED:
                notes.append(f"{left_out}, as it cannot be read.")
    return notes


def _has_sound_files(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            check_expansion(archive, path.stat().st_size, path.name, limits.most_model_bytes())
            return archive.testzip() is None
    except ZIP_FAULTS:
        return False


def _append_files(origin: Path, path: Path) -> None:
    with zipfile.ZipFile(origin) as source, path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        with zipfile.ZipFile(file, "w") as copy:
            for member in source.infolist():
                # Apps read them in place, so they are not compressed.
                entry = zipfile.ZipInfo(member.filename)
                entry.file_size = member.file_size
                with source.open(member) as packed, copy.open(entry, "w") as stored:
                    shutil.copyfileobj(packed, stored)
