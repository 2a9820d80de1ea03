"""ONNX Runtime, on the CPU and through TensorRT."""

import importlib.util
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.formats.onnx import weights_file
from partitioner.graph.traits import ONNX_FILE, TRACEABLE
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets import availability
from partitioner.targets.exported import Batch, EngineOptions, Exported
from partitioner.targets.quantising import sizes

if TYPE_CHECKING:
    from partitioner.targets import to_onnx
    from partitioner.targets.quantising import writing as quantising
else:
    to_onnx = Deferred("partitioner.targets.to_onnx")
    quantising = Deferred("partitioner.targets.quantising.writing")

_TENSORRT_OPTIONS = {
    "providers": ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"],
    "first_provider_only": True,
}


def export(piece: Piece, stem: Path, runtime: Runtime, calibration: Batch = ()) -> Exported:
    path, options = _write(piece, stem)
    if runtime.backend == "tensorrt":
        options |= _TENSORRT_OPTIONS
    return _exported(path, options)


def export_quantised(
    piece: Piece, stem: Path, runtime: Runtime, calibration: Batch = ()
) -> Exported:
    path, bits = stem.with_suffix(".onnx"), sizes.BITS[runtime.precision]
    # Beside the stage, since the temporary folder may be small, or lie in memory.
    with tempfile.TemporaryDirectory(dir=stem.parent) as scratch:
        source, options = _write(piece, Path(scratch) / "float")
        notes = quantising.write(source, path, bits, calibration, options.get("inputs", ()))
    return _exported(path, options, notes)


def _write(piece: Piece, stem: Path) -> tuple[Path, EngineOptions]:
    if isinstance(piece, TensorFlowPiece):
        return to_onnx.write(piece, stem)
    return piece.save(stem), {}


def _exported(path: Path, options: EngineOptions, notes: tuple[str, ...] = ()) -> Exported:
    weights = weights_file(path)
    return Exported(path, "onnxruntime", options, notes, (weights,) if weights.exists() else ())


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
_QUANTISED = [
    replace(
        _CPU,
        name=f"onnxruntime-{precision}",
        label=f"ONNX Runtime {precision}",
        export=export_quantised,
        precision=precision,
        node_obstacle=sizes.why_not,
        node_calibrates=sizes.needs_ranges,
        node_weight_bytes=partial(sizes.stored_bytes, bits),
    )
    for precision, bits in sizes.BITS.items()
]
register(_CPU, *_QUANTISED, replace(_GPU, name="tensorrt", label="TensorRT", backend="tensorrt"))
