"""Converts a TensorFlow piece to an ONNX file."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tf2onnx

from partitioner.formats.base import TensorFlowPiece
from partitioner.formats.onnx.files import write_model
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine
from partitioner.targets.exported import EngineOptions
from partitioner.targets.tracing import as_function, port_names
from partitioner.wording import name_some

OPSET = 18


def write(piece: TensorFlowPiece, stem: Path) -> tuple[Path, EngineOptions]:
    function = as_function(piece)
    with _collecting_eagerly():
        model, _ = tf2onnx.convert.from_function(
            function,
            function.input_signature,
            opset=OPSET,
            custom_op_handlers={"Erfc": (_erfc, [])},
        )
    unknown = sorted({node.op_type for node in model.graph.node if not _is_standard(node)})
    if unknown:
        raise ValueError(f"ONNX has no form of {name_some(unknown)}.")
    path = stem.with_suffix(".onnx")
    write_model(model, path)
    names = {**port_names(piece), "outputs": [value.name for value in model.graph.output]}
    OnnxRuntimeEngine(path, names)  # tf2onnx can write graphs that are not valid
    return path, names


@contextmanager
def _collecting_eagerly() -> Iterator[None]:
    """tf2onnx copies the graph and its weights for each of some forty passes, and the copies hold
    cycles. Among the framework's many objects, Python would hardly ever look for those."""
    thresholds = gc.get_threshold()
    gc.collect()
    gc.freeze()
    gc.collect()  # from now on, it weighs new objects against none
    gc.set_threshold(300, 1, 1)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def _is_standard(node: Any) -> bool:
    return bool(node.domain not in ("", "ai.onnx") or onnx.defs.has(node.op_type))


def _erfc(graph: Any, node: Any, name: str, _: Any) -> Any:
    """TensorFlow's exact GELU uses Erfc, which tf2onnx does not know."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(graph.get_dtype(node.input[0]))
    one = graph.make_const(f"{name}_one", np.ones((), dtype))
    erf = graph.make_node("Erf", [node.input[0]])
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], erf.output[0]])
    return node
