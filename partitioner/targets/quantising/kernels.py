"""Rounds the kernels of convolutions to 8 bits, with a scale for each channel."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnxruntime.quantization.quant_utils import quantize_data

from partitioner.runtime.arrays import Feeds
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine

OPS = ("Conv", "ConvTranspose")


def has_float_kernel(node: ir.Node) -> bool:
    kernel = node.inputs[1] if node.op_type in OPS else None
    return kernel is not None and kernel.is_initializer() and kernel.dtype == ir.DataType.FLOAT


def run(model: ir.Model, batches: Sequence[Feeds], scratch: Path) -> list[Any]:
    """Each output, flat, for all batches. `scratch` holds its external weights."""
    ir.save(model, scratch / "run.onnx")
    engine = OnnxRuntimeEngine(scratch / "run.onnx", {"inputs": list(batches[0]), "frugal": True})
    results = (engine(list(feeds.values())) for feeds in batches)
    return [np.concatenate([a.ravel() for a in arrays]) for arrays in zip(*results, strict=True)]


def correct_biases(model: ir.Model, batches: Sequence[Feeds], scratch: Path) -> None:
    """Move each bias by the mean error that rounding the kernel will give (Nagel et al., 2019).

    What follows a ReLU is never negative, so those errors do not cancel, and shift whole channels.
    """
    probe = model.clone()
    probe.graph.outputs[:] = [_mean_error(n) for n in list(probe.graph) if has_float_kernel(n)]
    nodes = filter(has_float_kernel, model.graph)
    for node, errors in zip(nodes, run(probe, batches, scratch), strict=True):
        node.resize_inputs(3)
        bias = node.inputs[2]
        if bias is None or bias.const_value is not None:
            shift = np.nan_to_num(errors.reshape(-1, _channels(node)).mean(axis=0))
            moved = shift if bias is None else shift + _values(bias)
            node.replace_input_with(2, _store(node, "bias", moved))


def store_as_integers(model: ir.Model) -> None:
    """The convolutions go on computing in float."""
    rounded: dict[tuple[ir.Value | None, str], ir.Value] = {}
    for node in list(filter(has_float_kernel, model.graph)):
        if (key := (node.inputs[1], node.op_type)) not in rounded:
            rounded[key] = _rounded(node)
        node.replace_input_with(1, rounded[key])


def _mean_error(node: ir.Node) -> ir.Value:
    """For each sample and channel."""
    lost = _before(node, "Sub", [node.inputs[1], _rounded(node)])
    error = _before(node, node.op_type, [node.inputs[0], lost], node.attributes)
    return _before(node, "GlobalAveragePool", [error])


def _rounded(node: ir.Node) -> ir.Value:
    """The kernel as the static quantiser rounds it."""
    axis = OPS.index(node.op_type)
    channels = np.moveaxis(_values(node.inputs[1]), axis, 0)
    quantised = (quantize_data(channel, onnx.TensorProto.INT8, True) for channel in channels)
    _, scales, integers = zip(*quantised, strict=True)
    stored = _store(node, "kernel", np.stack(integers, axis))
    inputs = [stored, _store(node, "scales", np.array(scales, "float32"))]
    return _before(node, "DequantizeLinear", inputs, {"axis": axis})


def _channels(node: ir.Node) -> int:
    first, second, *_ = _values(node.inputs[1]).shape
    return int(first if node.op_type == "Conv" else second * node.attributes.get_int("group", 1))


def _values(stored: Any) -> Any:
    return stored.const_value.numpy()


def _store(node: ir.Node, what: str, array: Any) -> ir.Value:
    assert node.graph is not None
    tensor = ir.Tensor(array)
    value = ir.val(f"{node.name}/{what}", tensor.dtype, array.shape, const_value=tensor)
    node.graph.register_initializer(value)
    return value


def _before(node: ir.Node, op: str, inputs: Sequence[Any], attributes: Any = None) -> ir.Value:
    added = ir.node(op, inputs, attributes, name=f"{node.name}/{op}")
    added.outputs[0].name = added.name
    node.prepend(added)
    return added.outputs[0]
