"""The LiteRT runtimes."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.graph.traits import TFLITE_FILE, TRACEABLE
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets.exported import Batch, Exported

if TYPE_CHECKING:
    from partitioner.targets import to_tflite
else:
    to_tflite = Deferred("partitioner.targets.to_tflite")


def export(piece: Piece, stem: Path, runtime: Runtime, calibration: Batch = ()) -> Exported:
    if isinstance(piece, TensorFlowPiece):
        return to_tflite.write(piece, stem, runtime.precision, calibration)
    return Exported(piece.save(stem), "litert", notes=piece.notes)


LITERT = Runtime(
    "litert",
    "LiteRT",
    "litert",
    (TRACEABLE, TFLITE_FILE),
    export,
    Speed(100e9, 60e9, 1e-6, 20e-6),
    missing_dtypes=("string", "bfloat16", "float16", "float64"),
    missing_arithmetic=("integer products", "int4 lookups", "float8 rounding"),
)
_HALF = replace(LITERT, takes=(TRACEABLE,), precision="float16", weight_scale=0.5)
_INT8 = replace(LITERT, takes=(TRACEABLE,), precision="int8", weight_scale=0.25)
register(
    LITERT,
    replace(_HALF, name="litert-fp16", label="LiteRT float16"),
    replace(_INT8, name="litert-int8", label="LiteRT int8"),
)
