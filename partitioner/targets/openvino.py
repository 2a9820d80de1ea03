"""OpenVINO, which runs the files of LiteRT and ONNX Runtime as they are."""

from dataclasses import replace

from partitioner.graph.traits import ONNX_FILE, TFLITE_FILE, TRACEABLE
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets.exported import Exported


def adopt(exported: Exported, runtime: Runtime) -> Exported:
    options = {**exported.options, "precision": runtime.precision}
    return replace(exported, engine="openvino", options=options)


OPENVINO = Runtime(
    "openvino",
    "OpenVINO",
    "openvino",
    (TRACEABLE, TFLITE_FILE, ONNX_FILE),
    adopt,
    Speed(100e9, 60e9, 2e-6, 60e-6),
    borrows=("litert", "onnxruntime"),
    missing_dtypes=("string", "bfloat16", "float16", "float64"),
    missing_arithmetic=("integer products", "int4 lookups", "float8 rounding"),
)
register(
    OPENVINO,
    replace(OPENVINO, name="openvino-bf16", label="OpenVINO bfloat16", precision="bfloat16"),
)
