"""The `tf` and `xla` targets: a stage stays in its own format."""

from dataclasses import replace
from pathlib import Path

from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.targets.engines.tensorflow import port_name
from partitioner.targets.exported import Exported


def export(piece: Piece, stem: Path) -> Exported:
    options = {}
    if piece.format == "tfgraph" and isinstance(piece, TensorFlowPiece):
        options["inputs"] = [port_name("input", index) for index in range(len(piece.inputs))]
        options["outputs"] = [port_name("output", index) for index in range(len(piece.outputs))]
    return Exported(piece.save(stem), "tensorflow", options)


def export_for_xla(piece: Piece, stem: Path) -> Exported:
    exported = export(piece, stem)
    return replace(exported, options={**exported.options, "xla": True})
