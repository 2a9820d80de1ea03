"""Converts a TensorFlow piece to an ONNX file."""

import gc
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf
from tf2onnx import tf_loader
from tf2onnx.graph import Node
from tf2onnx.optimizer import optimize_graph
from tf2onnx.tfonnx import process_tf_graph

from partitioner.formats.base import TensorFlowPiece
from partitioner.formats.onnx.files import subgraphs, write_model
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine
from partitioner.targets.exported import EngineOptions
from partitioner.targets.tracing import Frozen, freeze, port_names
from partitioner.wording import name_some

OPSET = 18


def write(piece: TensorFlowPiece, stem: Path) -> tuple[Path, EngineOptions]:
    if (model := _convert(piece, is_careful=False)) is None:
        with _collecting_eagerly():
            model = _convert(piece, is_careful=True)
    unknown = sorted({node.op_type for node in model.graph.node if not _is_standard(node)})
    if unknown:
        raise ValueError(f"ONNX does not support {name_some(unknown)}.")
    _name_convolutions(model.graph)
    path = stem.with_suffix(".onnx")
    write_model(model, path)
    names = {**port_names(piece), "outputs": [value.name for value in model.graph.output]}
    del model
    _check(path)
    return path, names


def _check(path: Path) -> None:
    """tf2onnx can write graphs that are not valid. Laying out the weights would show no more."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    OnnxRuntimeEngine(path, {"frugal": True}, 1, settings)


def _convert(piece: TensorFlowPiece, is_careful: bool) -> Any:
    """To be able to skip a pass that fails, tf2onnx copies the graph and its weights for each of
    some forty. That takes most of its time and memory, so it only does that if it `is_careful`.
    Otherwise such a pass leaves the graph half changed, and this gives None."""
    with tf.device("/cpu:0"), _leaving_constants():
        graph = _translate(freeze(piece), port_names(piece)["inputs"])
        try:
            graph = optimize_graph(graph, catch_errors=is_careful)
        except MemoryError:
            raise
        except Exception:
            if is_careful:
                raise
            return None
        return graph.make_model("converted by Stagecut")


def _translate(frozen: Frozen, input_names: list[str]) -> Any:
    graph_def = tf_loader.fix_freezing_errors_part2(tf_loader.fix_freezing_errors(frozen.graph_def))
    with tf.Graph().as_default():
        graph_def = tf_loader.tf_optimize(frozen.inputs, frozen.outputs, graph_def)
    # It takes the values of constants that the graph has left empty.
    values = {}
    for node in graph_def.node:
        if node.name in frozen.weights:
            values[node.name] = frozen.weights[node.name]().tobytes()
            node.op, tensor = "Const", node.attr["value"].tensor
            tensor.dtype = node.attr["dtype"].type
            tensor.tensor_shape.CopyFrom(node.attr["shape"].shape)
            del node.attr["shape"]
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph_def, name="")
        return process_tf_graph(
            imported,
            continue_on_error=True,
            opset=OPSET,
            custom_op_handlers={"Erfc": (_erfc, [])},
            input_names=frozen.inputs,
            output_names=frozen.outputs,
            const_node_values=values,
            tensors_to_rename=dict(zip(frozen.inputs, input_names, strict=True)),
        )


def _leaving_constants() -> AbstractContextManager[Any]:
    """After each pass, tf2onnx writes each node's message again, and a message never frees what it
    has held. That of a constant is not even used, since its value becomes an initializer."""
    update = Node.update_proto

    def update_others(node: Any, storage: Any = None) -> None:
        if not node.is_const():
            update(node, storage)

    return mock.patch.object(Node, "update_proto", update_others)


@contextmanager
def _collecting_eagerly() -> Iterator[None]:
    """tf2onnx's copies of the graph hold cycles. Among the framework's many objects, Python would
    hardly ever look for those."""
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


def _name_convolutions(graph: Any) -> None:
    """One that has taken in a bias is only numbered, but its kernel has the name of its layer."""
    if any(any(subgraphs(node)) for node in graph.node):  # these may read the graph's tensors
        return
    renamed, outputs = dict[str, str](), {value.name for value in graph.output}
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        if re.fullmatch(r"Conv__\d+", node.name) and node.output[0] not in outputs:
            node.name = f"{node.input[1].partition(':')[0]}/{node.name}"
            renamed[node.output[0]] = f"{node.name}:0"
            node.output[0] = f"{node.name}:0"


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
