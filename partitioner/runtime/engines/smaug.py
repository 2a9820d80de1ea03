"""Evaluates SMAUG's two files with NumPy, as SMAUG would: its precision, and its habits."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory, text_format

from . import Options

# Each field is its name, number and type. A star marks a repeated one.
SMAUG_MESSAGES = {
    "GraphProto": "name 1 string, nodes 2 NodeProto*, backend 3 string, mem_policy 4 MemoryPolicy",
    "NodeProto": "name 1 string, op 2 OpType, parents 3 string*, src_tensors_indices 5 int32*, "
    "input_tensors 6 TensorProto*, output_tensors 7 TensorProto*, params 8 Params",
    "Params": "conv_params 1 ConvParams, pool_params 2 PoolParams, act_params 3 ActivationParams, "
    "concat_params 4 ConcatParams, split_params 5 SplitParams, padding_params 6 PaddingParams",
    "ConvParams": "padding 1 PaddingType, stride 2 int32*",
    "PoolParams": "stride 1 int32*, pool_size 2 int32*",
    "PaddingParams": "padding_size 1 int32*",
    "ConcatParams": "concat_axis 1 int32",
    "SplitParams": "split_axis 1 int32",
    "ActivationParams": "activation 1 OpType, lrelu_params 2 LreluParams, elu_params 3 EluParams, "
    "hard_tanh_params 4 HardTanhParams",
    "LreluParams": "slope 1 float",
    "EluParams": "alpha 1 float, lambda_param 2 float",
    "HardTanhParams": "min 1 float, max 2 float",
    "TensorProto": "name 1 string, data_type 2 DataType, shape 3 TensorShapeProto, "
    "data_format 4 StorageFormat, data 5 TensorData",
    "TensorShapeProto": "dims 1 int32*, layout 2 DataLayout, alignment 3 int32",
    "TensorDataArray": "data_array 1 TensorData*",
    "TensorData": "name 1 string, half_data 2 int32*, float_data 3 float*",
}
SMAUG_OPS = (
    *("UnknownOp", "Convolution3d", "ConvolutionDepthwise", "MaxPooling", "AveragePooling"),
    *("InnerProduct", "BatchNorm", "Data", "ReLU", "LReLU", "ELU", "SELU", "Tanh", "HardTanh"),
    *("Sigmoid", "Softmax", "EltwiseAdd", "Reorder", "EltwiseMul", "Concat", "Split", "Reshape"),
    *("Repeat", "Less", "LessEqual", "Greater", "GreaterEqual", "Switch", "Merge", "Padding"),
)
SMAUG_LAYOUTS = {"UnknownLayout": 0, "NCHW": 1, "NHWC": 2, "NC": 4, "CN": 8}
SMAUG_ENUMS = {
    "OpType": {name: number for number, name in enumerate(SMAUG_OPS)},
    "DataLayout": SMAUG_LAYOUTS,
    "DataType": {"UnknownDataType": 0, "Float16": 3, "Float32": 4},
    "StorageFormat": {"UnknownStorageFormat": 0, "Uncompressed": 1},
    "PaddingType": {"UnknownPadding": 0, "SamePadding": 1, "ValidPadding": 2},
    "MemoryPolicy": {"UnknownMemoryPolicy": 0, "AllDma": 1},
}


@functools.cache
def smaug_messages() -> dict[str, type[Any]]:
    file = descriptor_pb2.FileDescriptorProto(name="smaug.proto", package="smaug", syntax="proto3")
    for name, values in SMAUG_ENUMS.items():
        file.enum_type.add(name=name, value=[{"name": k, "number": v} for k, v in values.items()])
    for name, fields in SMAUG_MESSAGES.items():
        message = file.message_type.add(name=name)
        for field, number, written in map(str.split, fields.split(",")):
            kind = written.rstrip("*")
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            label = "LABEL_REPEATED" if written != kind else "LABEL_OPTIONAL"
            message.field.add(name=field, number=int(number), label=label, **typed)
    return {key.removeprefix("smaug."): c for key, c in message_factory.GetMessages([file]).items()}


def read_smaug_tensor(tensor: Any, data: Any) -> Any:
    """Rows are padded to the alignment, and two float16 values share an int32."""
    *rows, width = tensor.shape.dims
    step = tensor.shape.alignment or 1
    stored = (*rows, -(-width // step) * step)
    half = np.array(data.half_data, "<i4").view("<f2")
    flat = half if len(half) else np.array(data.float_data, "float32")
    return flat[: np.prod(stored)].reshape(stored)[..., :width].astype("float32")


class SmaugEngine:
    """SMAUG takes one sample, as data in its file. Here each sample stands in for that data."""

    def __init__(self, path: Path, options: Options, threads: int | None = None) -> None:
        messages, self._options = smaug_messages(), options
        self._graph = text_format.Parse(path.read_text("utf-8"), messages["GraphProto"]())
        stored = messages["TensorDataArray"].FromString(
            path.with_name(options["params"]).read_bytes()
        )
        data = {entry.name: entry for entry in stored.data_array}
        self._precision = "float16" if self._graph.backend == "SMV" else "float32"
        self._data = {
            node.name: [read_smaug_tensor(node.input_tensors[0], data[node.input_tensors[0].name])]
            for node in self._graph.nodes
            if SMAUG_OPS[node.op] == "Data"
        }

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        rows = [self.unpack(self.evaluate(sample)) for sample in zip(*inputs, strict=True)]
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def evaluate(self, sample: Sequence[Any] = ()) -> Any:
        """What SMAUG prints: the last node's output. Without a sample, the file's own is used."""
        values = dict(self._data)
        for name, array in zip(self._options["inputs"], sample, strict=False):
            if name in values:
                values[name] = [self._stored(array).reshape(values[name][0].shape)]
        for node in self._graph.nodes:
            if node.name not in values:
                sources = zip(node.parents, node.src_tensors_indices, strict=True)
                results = _smaug_node(node, [values[p][i] for p, i in sources], self._graph.backend)
                values[node.name] = [self._stored(result) for result in results]
        return values[self._graph.nodes[-1].name][0]

    def unpack(self, printed: Any) -> list[Any]:
        """The stage's outputs lie one after another, with their rows padded to `width`."""
        flat, found = printed.ravel(), []
        for output in self._options["outputs"]:
            rows = flat[output["start"] :][: output["rows"] * output["width"]]
            columns = int(np.prod(output["shape"])) // output["rows"]
            found.append(rows.reshape(output["rows"], -1)[:, :columns].reshape(output["shape"]))
        return found

    def _stored(self, array: Any) -> Any:
        return np.asarray(array).astype(self._precision).astype("float32")


def _smaug_node(node: Any, inputs: list[Any], backend: str) -> list[Any]:
    op, x, params = SMAUG_OPS[node.op], inputs[0], node.params
    dims = [tuple(tensor.shape.dims) for tensor in node.output_tensors]
    source, result = node.input_tensors[0].shape.layout, node.output_tensors[0].shape.layout
    first = source == SMAUG_LAYOUTS["NCHW"]
    if op == "Split":
        axis = params.split_params.split_axis
        return list(np.split(x, np.cumsum([shape[axis] for shape in dims[:-1]]), axis))
    if op in ("Convolution3d", "ConvolutionDepthwise", "MaxPooling", "AveragePooling"):
        last = [array.transpose(0, 2, 3, 1) if first else array for array in inputs]
        y = _smaug_windows(op, params, *last)
        y = y.transpose(0, 3, 1, 2) if first else y
    elif op == "InnerProduct":
        y = x @ (inputs[1].T if backend == "SMV" else inputs[1])
    elif op == "BatchNorm":
        mean, scale, gamma, beta = (a[..., None, None] if first else a for a in inputs[1:])
        y = (x - mean) * scale * gamma + beta
    elif op in ("EltwiseAdd", "EltwiseMul"):
        y = x + inputs[1] if op == "EltwiseAdd" else x * inputs[1]
    elif op == "Concat":
        y = np.concatenate(inputs, params.concat_params.concat_axis)
    elif op == "Padding":
        y = np.pad(x, np.reshape(params.padding_params.padding_size, (-1, 2)))
    elif op == "Reshape" or (op == "Reorder" and x.ndim != len(dims[0])):
        y = x.reshape(dims[0])
    elif op == "Reorder":
        to_last = result == SMAUG_LAYOUTS["NHWC"]
        y = x.T if x.ndim == 2 else x.transpose((0, 2, 3, 1) if to_last else (0, 3, 1, 2))
    elif op == "Softmax":
        powers = np.exp(x if backend == "SMV" else x - x.max(-1, keepdims=True))
        y = powers / powers.sum(-1, keepdims=True)
    elif op in ("ReLU", "Tanh", "Sigmoid"):
        y = _smaug_activation(op, None, x)
    else:
        raise ValueError(f"SMAUG's {op} is not evaluated here, as Stagecut never writes it.")
    if y.shape != dims[0]:
        raise ValueError(f"'{node.name}' gives the shape {y.shape}, and its file says {dims[0]}.")
    if op in ("Convolution3d", "InnerProduct", "BatchNorm"):
        y = _smaug_activation(SMAUG_OPS[params.act_params.activation], params.act_params, y)
    return [y]


def _smaug_windows(op: str, params: Any, x: Any, kernel: Any = None) -> Any:
    window = params.pool_params if kernel is None else params.conv_params
    size = tuple(window.pool_size) if kernel is None else kernel.shape[1:3]
    if kernel is not None and window.padding == SMAUG_ENUMS["PaddingType"]["SamePadding"]:
        x = np.pad(x, [(0, 0), *((k // 2, (k - 1) // 2) for k in size), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, size, (1, 2))
    windows = windows[:, :: window.stride[0], :: window.stride[1]]
    if op == "Convolution3d":
        return np.tensordot(windows, kernel, ((4, 5, 3), (1, 2, 3)))
    if op == "ConvolutionDepthwise":
        return np.einsum("nhwcij,ijc->nhwc", windows, kernel[0])
    return windows.max((4, 5)) if op == "MaxPooling" else windows.mean((4, 5))


def _smaug_activation(name: str, params: Any, x: Any) -> Any:
    if name == "ReLU":
        return np.maximum(x, 0)
    if name in ("Tanh", "Sigmoid"):
        return np.tanh(x) if name == "Tanh" else (1 + np.tanh(x / 2)) / 2
    if name == "LReLU":
        return np.where(x > 0, x, params.lrelu_params.slope * x)
    if name in ("ELU", "SELU"):
        y = np.where(x > 0, x, params.elu_params.alpha * np.expm1(np.minimum(x, 0)))
        return y if name == "ELU" else params.elu_params.lambda_param * y
    if name == "HardTanh":
        return np.clip(x, params.hard_tanh_params.min, params.hard_tanh_params.max)
    return x  # none, or a softmax, which SMAUG drops


Engine = SmaugEngine
