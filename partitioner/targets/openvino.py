"""OpenVINO, which runs the files of LiteRT and ONNX Runtime as they are."""

import functools
import importlib.util
import re
from dataclasses import replace
from pathlib import Path

from partitioner.graph.graph import Graph, Node
from partitioner.graph.traits import ONNX_FILE, TFLITE_FILE, TRACEABLE
from partitioner.plan.runtimes import Runtime, Speed, register
from partitioner.targets.exported import Exported
from partitioner.targets.litert import LITERT

_CPU_INFO = Path("/proc/cpuinfo")
_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16"}
_INTEGER_KERNELS = re.compile("^(Dynamic)?Quantize|QLinear|Integer|NBits|Bnb4|^Q[A-Z]")
_TFLITE_PRODUCTS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")


def adopt(exported: Exported, runtime: Runtime) -> Exported:
    options = {**exported.options, "precision": runtime.precision}
    return replace(exported, engine="openvino", options=options)


def _why_not(graph: Graph, node: Node) -> str | None:
    if graph.decoder:
        return "a language model generates only on ONNX Runtime, which can keep its caches"
    if _is_quantised(graph, node):
        return "it is quantised, and OpenVINO rounds differently from the model's own runtime"
    return None


def _is_quantised(graph: Graph, node: Node) -> bool:
    if graph.format == "onnx":
        return bool(_INTEGER_KERNELS.search(node.op))
    if graph.format != "tflite" or node.op == "CAST":
        return False
    # With integer weights, LiteRT quantises the other factor as it runs.
    has_integers = any(0 < w.nbytes < 2 * w.count for w in node.weights)
    gives_integers = any(t.dtype in ("int8", "uint8", "int16") for t in node.outputs)
    return gives_integers or (has_integers and node.op in _TFLITE_PRODUCTS)


@functools.cache
def _why_missing() -> str | None:
    is_there = importlib.util.find_spec("openvino") is not None
    return None if is_there else "OpenVINO is not installed; pip install openvino"


@functools.cache
def _why_no_bfloat16() -> str | None:
    if _CPU_INFO.exists() and _BFLOAT16_FLAGS & set(_CPU_INFO.read_text().split()):
        return _why_missing()
    return "this processor has no bfloat16 instructions (AVX-512 BF16 or AMX)"


OPENVINO = Runtime(
    "openvino",
    "OpenVINO",
    "openvino",
    (TRACEABLE, TFLITE_FILE, ONNX_FILE),
    adopt,
    # As fast as ONNX Runtime, with slower calls. So only a profile makes `auto` choose it.
    Speed(60e9, 60e9, 2e-6, 60e-6),
    borrows=("litert", "onnxruntime"),
    # It would compute float64 in float32, without a word.
    missing_dtypes=(*LITERT.missing_dtypes, "complex64", "complex128"),
    missing_arithmetic=LITERT.missing_arithmetic,
    why_missing=_why_missing,
    node_obstacle=_why_not,
)
_HALF = replace(OPENVINO, precision="bfloat16", why_missing=_why_no_bfloat16)
register(OPENVINO, replace(_HALF, name="openvino-bf16", label="OpenVINO bfloat16"))
