"""The TensorFlow runtimes: a stage stays in its own format."""

from dataclasses import replace
from pathlib import Path

from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.graph.traits import GRAPH_DEF, KERAS_MODEL
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets import availability
from partitioner.targets.exported import Batch, EngineOptions, Exported


def export(piece: Piece, stem: Path, runtime: Runtime, calibration: Batch = ()) -> Exported:
    assert isinstance(piece, TensorFlowPiece)
    options = {**_how_run(runtime), **piece.saved_ports}
    with piece.computing_in(runtime.precision):
        return Exported(piece.save(stem), "tensorflow", options)


def adopt(exported: Exported, runtime: Runtime) -> Exported:
    return replace(exported, options={**exported.options, **_how_run(runtime)})


def _how_run(runtime: Runtime) -> EngineOptions:
    return {"xla": runtime.compiles, "device": runtime.device}


def _why_no_cuda() -> str | None:
    if not availability.has_library("nvidia-cuda-runtime-cu12", "libcudart.so.12"):
        return "CUDA 12 is not installed; it comes with the extra stagecut[gpu]"
    return None


TF = Runtime(
    "tf",
    "TensorFlow",
    "tensorflow",
    (KERAS_MODEL, GRAPH_DEF),
    export,
    Speed(80e9, 10e9, 15e-6, 250e-6),
    keeps_state=True,
    trains=True,
)
_MIXED = replace(TF, takes=(KERAS_MODEL,))
_SAME_FILE = replace(TF, export=adopt, borrows=("tf",))
_XLA = replace(_SAME_FILE, speed=Speed(60e9, 4e9, 2e-6, 250e-6), missing_dtypes=("string",))
register(
    TF,
    replace(_MIXED, name="tf-bf16", label="TensorFlow bfloat16", precision="bfloat16"),
    replace(_MIXED, name="tf-fp16", label="TensorFlow float16", precision="float16"),
    replace(
        _SAME_FILE,
        name="tf-gpu",
        label="TensorFlow on a GPU",
        device="gpu",
        why_missing=_why_no_cuda,
    ),
    replace(_XLA, name="xla", label="XLA", backend="xla", compiles=True),
)
