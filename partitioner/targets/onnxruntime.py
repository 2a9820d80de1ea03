"""The `onnxruntime` and `tensorrt` targets."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.formats.onnx.files import weights_file, write_model
from partitioner.plan.runtimes import Runtime
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine
from partitioner.targets.exported import Exported
from partitioner.targets.tracing import as_function, port_names
from partitioner.wording import name_some

OPSET = 18
_TENSORRT_OPTIONS = {
    "providers": ["TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"],
    "first_provider_only": True,
}


def export(piece: Piece, stem: Path, target: Runtime, calibration: Sequence[Any] = ()) -> Exported:
    options = _TENSORRT_OPTIONS if target.backend == "tensorrt" else {}
    if not isinstance(piece, TensorFlowPiece):
        return _exported(piece.save(stem), options)
    import tf2onnx  # slow to import, and ONNX models do without

    function = as_function(piece)
    model, _ = tf2onnx.convert.from_function(
        function, function.input_signature, opset=OPSET, custom_op_handlers=_HANDLERS
    )
    unknown = sorted({node.op_type for node in model.graph.node if not _is_standard(node)})
    if unknown:
        raise ValueError(f"ONNX has no form of {name_some(unknown)}.")
    path = stem.with_suffix(".onnx")
    write_model(model, path)
    names = {**port_names(piece), "outputs": [value.name for value in model.graph.output]}
    OnnxRuntimeEngine(path, names)  # tf2onnx can write graphs that are not valid
    return _exported(path, {**names, **options})


def _exported(path: Path, options: dict[str, Any]) -> Exported:
    weights = weights_file(path)
    return Exported(path, "onnxruntime", options, companions=(weights,) if weights.exists() else ())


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


_HANDLERS: dict[str, Any] = {"Erfc": (_erfc, [])}
