"""Quantises convolutions to int8, with the ranges that their tensors have on samples."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxruntime import quantization

from partitioner.runtime.arrays import Feeds
from partitioner.targets.quantising import kernels

# These go on in integers where all that they read is in integers already.
_FOLLOWERS = ("Relu", "Clip", "Add", "MaxPool", "Concat")
# Earlier ones have no scale for each channel.
_LEAST_OPSET = 13
_PICTURES_AT_ONCE = 4
# For each convolution, which then only embeds the patches.
_PRODUCTS_OF_A_TRANSFORMER = 4
# Half of what verification allows. Errors add as squares, so four such stages would reach that.
_MOST_ERROR = 0.125


class _Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, batches: Sequence[Feeds]) -> None:
        self._batches = iter(batches)

    def get_next(self) -> Feeds | None:
        return next(self._batches, None)


def has_any(model: ir.Model) -> bool:
    """The quantiser enters no loop or branch. A kernel's type may be unknown until it is folded."""
    found = (node.inputs[1] for node in model.graph if node.op_type in kernels.OPS)
    return any(kernel and kernel.dtype in (None, ir.DataType.FLOAT) for kernel in found)


def quantise(model: ir.Model, feeds: Feeds, scratch: Path) -> tuple[ir.Model, list[str]]:
    """The new model, whose weights lie in `scratch`, and notes."""
    model = _folded(model, scratch)
    if not (chosen := _in_integers(model)):
        return model, []
    for number, node in enumerate(chosen):
        node.name = f"{node.name}#{number}"  # the quantiser goes by names, which are optional
    batches = _in_batches(model, feeds)
    ops = Counter(node.op_type for node in model.graph)
    if ops["MatMulNBits"] > _PRODUCTS_OF_A_TRANSFORMER * sum(ops[op] for op in kernels.OPS):
        kernels.correct_biases(model, batches, scratch)
        return _in_float(
            model, "Among so many products, integers would add error and save no time."
        )
    expected = kernels.run(model, batches, scratch)
    kernels.correct_biases(model, batches, scratch)
    RemoveUnusedNodesPass()(model)
    calibrated = _calibrated(model, chosen, batches, scratch)
    error = max(map(_error, expected, kernels.run(calibrated, batches, scratch)))
    if error <= _MOST_ERROR:
        return calibrated, []
    return _in_float(
        model,
        f"In integers, the stage was off by {error:.2g} on the samples, and {_MOST_ERROR} is the "
        "most that one stage may add.",
    )


def _in_float(model: ir.Model, reason: str) -> tuple[ir.Model, list[str]]:
    kernels.store_as_integers(model)
    RemoveUnusedNodesPass()(model)
    return model, [f"its convolutions store 8 bits, but compute in float and no faster. {reason}"]


def _in_batches(model: ir.Model, feeds: Feeds) -> list[Feeds]:
    """Calibrating keeps all of a batch's tensors. Only pictures surely have their batch first."""
    shapes = [value.shape for value in model.graph.inputs]
    if not all(shape and len(shape) > 3 and shape.is_dynamic(0) for shape in shapes):
        return [feeds]
    count, *others = {len(array) for array in feeds.values()}
    parts = (slice(at, at + _PICTURES_AT_ONCE) for at in range(0, count, _PICTURES_AT_ONCE))
    return [feeds] if others else [{k: array[part] for k, array in feeds.items()} for part in parts]


def _folded(model: ir.Model, scratch: Path) -> ir.Model:
    """With each normalisation folded into its convolution, which would else end in floats."""
    source, target = scratch / "unfolded.onnx", scratch / "folded.onnx"
    ir.save(model, source, external_data="unfolded.data", size_threshold_bytes=1024)
    if model.opset_imports[""] < _LEAST_OPSET:
        outline = onnx.load(source, load_external_data=False)
        onnx.save(onnx.version_converter.convert_version(outline, _LEAST_OPSET), source)
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(target)
    settings.add_session_config_entry("session.disable_prepacking", "1")
    settings.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "folded.data"
    )
    onnxruntime.InferenceSession(source, settings, providers=["CPUExecutionProvider"])
    return ir.load(target)


def _in_integers(model: ir.Model) -> list[ir.Node]:
    """The convolutions, and what joins them. A transformer's sums are better left alone."""
    chosen, integers = [], set[ir.Value | None]()
    for node in model.graph:
        read = node.inputs[:1] if node.op_type == "Clip" else node.inputs
        follows = node.op_type in _FOLLOWERS and integers.issuperset(read)
        if follows or kernels.has_float_kernel(node):
            chosen.append(node)
            integers.add(node.outputs[0])
            for value in filter(None, (node.inputs[0], node.outputs[0])):
                value.dtype = ir.DataType.FLOAT  # only typed tensors are calibrated
    return chosen


def _calibrated(
    model: ir.Model, chosen: Sequence[ir.Node], batches: Sequence[Feeds], scratch: Path
) -> ir.Model:
    source, target = scratch / "corrected.onnx", scratch / "calibrated.onnx"
    ir.save(model, source)
    quantization.quantize_static(
        source,
        target,
        _Samples(batches),
        op_types_to_quantize=[*kernels.OPS, *_FOLLOWERS],
        nodes_to_quantize=[node.name for node in chosen],
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        use_external_data_format=True,
    )
    calibrated = ir.load(target)
    _make_unsigned(calibrated)
    return calibrated


def _make_unsigned(model: ir.Model) -> None:
    """With signed kernels, sums of products overflow on x86 processors without VNNI.

    The quantiser could write these itself, but would then not keep biases within 32 bits.
    """
    nodes = (node for node in model.graph if node.op_type == "DequantizeLinear")
    for value in {value for node in nodes for value in node.inputs[::2] if value}:
        if value.const_value is not None and value.dtype == ir.DataType.INT8:
            value.const_value = ir.Tensor(value.const_value.numpy().view("uint8") ^ 0x80)
            value.dtype = ir.DataType.UINT8


def _error(expected: Any, actual: Any) -> float:
    """As a root mean square, against that of the tensor."""
    if expected.dtype.kind != "f" or expected.shape != actual.shape:
        return 0.0
    finite = np.isfinite(expected)
    wanted = expected[finite].astype("float64")
    return float(np.linalg.norm(actual[finite] - wanted) / (np.linalg.norm(wanted) or 1))
