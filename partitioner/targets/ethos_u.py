"""Arm's Ethos-U: an int8 stage, compiled by Vela.

Only the hardware runs Vela's output, so the stage is verified and run as the file that Vela was
given, on LiteRT.
"""

import importlib.util
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets.exported import Batch, EngineOptions, Exported
from partitioner.targets.litert import LITERT

if TYPE_CHECKING:
    from partitioner.targets import to_tflite, vela
else:
    to_tflite = Deferred("partitioner.targets.to_tflite")
    vela = Deferred("partitioner.targets.vela")

_NOTE = "the file that Vela compiled is verified on LiteRT; Vela's output needs the hardware."


def export(piece: Piece, stem: Path, runtime: Runtime, calibration: Batch = ()) -> Exported:
    options: EngineOptions = {}
    if isinstance(piece, TensorFlowPiece):
        # The accelerator has no dynamic shapes.
        path, options = to_tflite.write_fixed(piece, stem, runtime.precision, calibration)
    else:
        path = piece.save(stem)
    compiled = path.with_name(f"{path.stem}_vela.tflite")
    report = vela.compile_file(path, compiled)
    return Exported(path, "litert", options, (_NOTE, *piece.notes), (compiled,), report)


def _why_no_vela() -> str | None:
    if importlib.util.find_spec("ethosu") is None:
        return "Arm's compiler Vela is not installed; it comes with the extra stagecut[ethos-u]"
    return None


register(
    replace(
        LITERT,
        name="ethos-u",
        label="Arm Ethos-U55",
        backend="vela",
        export=export,
        # 256 multiply-adds a cycle at 500 MHz, and weights from flash. Vela's estimate is better.
        speed=Speed(256e9, 0.5e9, 1e-6, 0),
        precision="int8",
        device="accelerator",
        weight_scale=0.25,
        emulated=True,
        why_missing=_why_no_vela,
    )
)
