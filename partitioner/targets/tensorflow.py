"""The TensorFlow targets: a stage stays in its own format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.plan.runtimes import Runtime
from partitioner.targets.exported import Exported


def export(piece: Piece, stem: Path, target: Runtime, calibration: Sequence[Any] = ()) -> Exported:
    options: dict[str, Any] = {"xla": target.compiles, "device": target.device}
    assert isinstance(piece, TensorFlowPiece)
    options |= piece.saved_ports
    with piece.computing_in(target.precision):
        return Exported(piece.save(stem), "tensorflow", options)
