"""ONNX Runtime, on the CPU and through TensorRT."""

import importlib.util
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.formats.onnx import weights_file
from partitioner.graph.traits import ONNX_FILE, TRACEABLE
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets import availability
from partitioner.targets.exported import Batch, EngineOptions, Exported

if TYPE_CHECKING:
    from partitioner.targets import to_onnx
else:
    to_onnx = Deferred("partitioner.targets.to_onnx")

_TENSORRT_OPTIONS = {
    "providers": ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"],
    "first_provider_only": True,
}


def export(piece: Piece, stem: Path, runtime: Runtime, calibration: Batch = ()) -> Exported:
    options: EngineOptions = {}
    if isinstance(piece, TensorFlowPiece):
        path, options = to_onnx.write(piece, stem)
    else:
        path = piece.save(stem)
    if runtime.backend == "tensorrt":
        options |= _TENSORRT_OPTIONS
    weights = weights_file(path)
    return Exported(path, "onnxruntime", options, companions=(weights,) if weights.exists() else ())


def _why_no_tensorrt() -> str | None:
    if not availability.has_library("tensorrt-cu13-libs", "libnvinfer.so.10"):
        return "TensorRT 10 is not installed; it comes with the extra stagecut[tensorrt]"
    if not _is_gpu_build():
        return (
            "ONNX Runtime is the CPU build; install onnxruntime-gpu over it, with pip's "
            "--force-reinstall --no-deps"
        )
    return None


def _is_gpu_build() -> bool:
    """Both packages own the same files, so the one that was installed last counts."""
    spec = importlib.util.find_spec("onnxruntime")
    if spec is None:
        return False
    build_info = Path(str(spec.origin)).parent / "capi/build_and_package_info.py"
    return build_info.exists() and "onnxruntime-gpu" in build_info.read_text()


_CPU = Runtime(
    "onnxruntime",
    "ONNX Runtime",
    "onnxruntime",
    (TRACEABLE, ONNX_FILE),
    export,
    Speed(60e9, 60e9, 2e-6, 30e-6),
    missing_dtypes=("string", "bfloat16"),
    missing_arithmetic=("float8 rounding",),
)
_GPU = replace(_CPU, device="gpu", why_missing=_why_no_tensorrt)
register(_CPU, replace(_GPU, name="tensorrt", label="TensorRT", backend="tensorrt"))
