"""A piece as a frozen TensorFlow graph, which is what the converters take."""

import math
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from keras.src.backend import Variable
from tensorflow.python.framework import convert_to_constants

from partitioner.formats.base import TensorFlowPiece
from partitioner.formats.keras.piece import KerasPiece
from partitioner.formats.keras.variables import LEAST_ELEMENTS


@dataclass(frozen=True)
class Frozen:
    """`inputs` and `outputs` are the names of tensors.

    TensorFlow and the converters copy a graph dozens of times. So each large weight is only a
    placeholder in it, and `weights` reads its values by that node's name.
    """

    graph_def: Any
    inputs: list[str]
    outputs: list[str]
    weights: dict[str, Callable[[], Any]]


def port_names(piece: TensorFlowPiece) -> dict[str, list[str]]:
    return {
        "inputs": [f"input_{index}" for index in range(len(piece.inputs))],
        "outputs": [f"output_{index}" for index in range(len(piece.outputs))],
    }


def freeze(piece: TensorFlowPiece, batch: int | None = None, prefix: str = "") -> Frozen:
    """Dynamic dimensions stay dynamic, except for a batch that is given.

    The inputs' nodes have the `prefix` before their names.
    """
    specs = []
    for name, tensor in zip(port_names(piece)["inputs"], piece.inputs, strict=True):
        shape = tensor.shape
        if shape and shape[0] is None:
            shape = (batch, *shape[1:])
        specs.append(tf.TensorSpec(shape, tensor.dtype, name=prefix + name))
    variables = piece.model.weights if isinstance(piece, KerasPiece) else []
    large = [variable for variable in variables if math.prod(variable.shape) >= LEAST_ELEMENTS]
    small = [(v, np.asarray(v)) for v in variables if math.prod(v.shape) < LEAST_ELEMENTS]
    taken = [tf.TensorSpec(v.shape, v.dtype, _name_of(v)) for v in large]

    def call(*tensors: tf.Tensor) -> list[Any]:
        values = {id(v): tf.constant(array, name=_name_of(v)) for v, array in small}
        values |= dict(zip(map(id, large), tensors[len(specs) :], strict=True))
        with _reading(values):
            return piece(*tensors[: len(specs)])

    function = tf.function(call, autograph=False).get_concrete_function(*specs, *taken)
    held = function.inputs[len(specs) : len(specs) + len(large)]
    weights: dict[str, Callable[[], Any]]
    weights = {t.op.name: partial(np.asarray, v) for t, v in zip(held, large, strict=True)}
    graph_def = _flattened(function)
    lean = tf.compat.v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    for node in graph_def.node:
        if _is_large(node):
            weights[node.name] = partial(tf.make_ndarray, node.attr["value"].tensor)
        lean.node.append(_placeholder(node) if _is_large(node) else node)
    inputs = [tensor.name for tensor in function.inputs[: len(specs)]]
    return Frozen(lean, inputs, [tensor.name for tensor in function.outputs], weights)


def _name_of(variable: Any) -> str:
    """Its path has the name of its layer, which an operator may get from it."""
    return "weights/" + re.sub(r"[^A-Za-z0-9_./-]", "_", variable.path)


def _reading(values: dict[int, tf.Tensor]) -> AbstractContextManager[Any]:
    """Keras reads these tensors for its variables, by their `id`. Capturing the variables
    themselves, and then freezing them, takes three times as long."""
    own = Variable.value.fget

    def read(variable: Any) -> Any:
        if id(variable) not in values or tf.executing_eagerly():
            return own(variable)
        return variable._maybe_autocast(values[id(variable)])

    return mock.patch.object(Variable, "value", property(read))


def _flattened(function: Any) -> Any:
    """Its graph, with the functions that it calls inlined, and constants for its variables."""
    if not (function.captured_inputs or function.graph._functions):
        return function.graph.as_graph_def()
    # `convert_variables_to_constants_v2` does this, and then builds a function that nobody calls.
    inlined = convert_to_constants._FunctionConverterDataInEager(
        function, lower_control_flow=False, aggressive_inlining=True
    )
    graph_def, _ = convert_to_constants._replace_variables_by_constants(inlined)
    _drop_idle_seeds(graph_def, function)
    return graph_def


def _drop_idle_seeds(graph_def: Any, function: Any) -> None:
    """A recurrent layer with dropout advances its seed even where it uses no mask."""
    nodes = {node.name: node for node in graph_def.node}
    needed, pending = set(), [tensor.name for tensor in function.outputs]
    while pending:
        if (name := pending.pop().partition(":")[0]) not in needed:
            needed.add(name)
            pending += (read for read in nodes[name].input if not read.startswith("^"))
    seeds = {id(v.handle) for v in function.graph.variables if "seed_generator_state" in v.name}
    idle = {own.op.name for handle, own in function.graph.captures if id(handle) in seeds} - needed
    for node in graph_def.node:
        if node.op == "AssignVariableOp" and node.input[0] in idle:
            node.CopyFrom(tf.compat.v1.NodeDef(name=node.name, op="NoOp"))


def _is_large(node: Any) -> bool:
    if node.op != "Const" or node.input:  # one in a loop of TensorFlow 1 has a control input
        return False
    tensor = node.attr["value"].tensor
    size = math.prod(dim.size for dim in tensor.tensor_shape.dim)
    is_weight = size >= LEAST_ELEMENTS and tf.as_dtype(tensor.dtype).is_floating
    return bool(is_weight and tensor.tensor_content)  # without, it is one value, repeated


def _placeholder(constant: Any) -> Any:
    node = tf.compat.v1.NodeDef(name=constant.name, op="Placeholder")
    node.attr["dtype"].type = constant.attr["dtype"].type
    node.attr["shape"].shape.CopyFrom(constant.attr["value"].tensor.tensor_shape)
    return node
