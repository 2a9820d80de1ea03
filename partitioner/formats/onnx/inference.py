"""Shapes and dtypes of an ONNX graph's tensors."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from partitioner.graph.examples import known
from partitioner.graph.graph import Shape, Tensor

# Larger initializers are weights, whose values no shape depends on.
_MOST_SHAPE_VALUES = 1024
SEQUENCE = "sequence"
# ONNX's inference invents names like these for the dimensions that it cannot follow.
_INVENTED = "unk__"

InputShapes = Mapping[str, Sequence[int | str | None] | None]
Names = tuple[str | None, ...]


def dtype_name(element_type: int) -> str:
    if element_type == onnx.TensorProto.STRING:
        return "string"
    try:
        return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)
    except KeyError:
        return "unknown"


def runtime_dtype(kind: str) -> str:
    """ONNX Runtime writes a type as `tensor(float)`."""
    if not kind.startswith("tensor("):
        return SEQUENCE
    return dtype_name(onnx.TensorProto.DataType.Value(kind[len("tensor(") : -1].upper()))


def dimension_names(value: Any) -> Names:
    names = (dim.dim_param for dim in value.type.tensor_type.shape.dim)
    return tuple(
        None if name in ("", "?") or name.startswith(_INVENTED) else name for name in names
    )


def describe(value: Any) -> Tensor:
    if value.type.WhichOneof("value") not in (None, "tensor_type"):
        return Tensor(value.name, None, SEQUENCE)
    tensor_type = value.type.tensor_type
    shape: Shape | None = None
    if tensor_type.HasField("shape"):
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None
            for dim in tensor_type.shape.dim
        )
    return Tensor(value.name, shape, dtype_name(tensor_type.elem_type), known(shape))


def value_info(tensor: Tensor, names: Names = ()) -> Any:
    dtype = np.dtype(object if tensor.dtype == "string" else tensor.dtype)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    shape = _named(tensor.shape, names)
    return onnx.helper.make_tensor_value_info(tensor.id, element_type, shape)


def _named(shape: Shape | None, names: Names) -> Sequence[int | str | None] | None:
    if shape is None or len(shape) != len(names):
        return shape
    return [name if size is None else size for size, name in zip(shape, names, strict=True)]


def infer_names(model: Any, inputs: Collection[str]) -> dict[str, Names]:
    """Each tensor's names for its dimensions: the file's own, or else those of the inputs."""
    graph = model.graph
    fed = {
        value.name: _named(describe(value).shape, dimension_names(value))
        for value in graph.input
        if value.name in inputs
    }
    found = {value.name: dimension_names(value) for value in infer(model, fed)}
    for value in (*graph.value_info, *graph.output):
        recorded = dimension_names(value)
        inferred = found.get(value.name) or recorded
        if len(recorded) == len(inferred):
            found[value.name] = tuple(a or b for a, b in zip(recorded, inferred, strict=True))
    return found


def infer(model: Any, input_shapes: InputShapes) -> list[Any]:
    """Recorded shapes are ignored, as exporters often leave those of one example behind."""
    graph = model.graph
    light = onnx.ModelProto(ir_version=max(model.ir_version, 4), opset_import=model.opset_import)
    light.functions.extend(model.functions)
    light.graph.node.extend(graph.node)
    for value in graph.input:
        if value.name in input_shapes:
            light.graph.input.append(
                onnx.helper.make_tensor_value_info(
                    value.name, value.type.tensor_type.elem_type, input_shapes[value.name]
                )
            )
    stored = [
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, list(tensor.dims))
        for tensor in graph.initializer
    ]
    for tensor, value in zip(graph.initializer, stored, strict=True):
        if math.prod(tensor.dims) <= _MOST_SHAPE_VALUES:
            light.graph.initializer.append(tensor)
        else:
            light.graph.input.append(value)
    light.graph.value_info.extend(_recorded_for_fused(graph))
    inferred = onnx.shape_inference.infer_shapes(light, data_prop=True).graph
    return [*stored, *inferred.input, *inferred.value_info]


def _recorded_for_fused(graph: Any) -> list[Any]:
    """Inference stops at ONNX Runtime's own operators. A shape with names is not one example's."""
    fused = {key for node in graph.node if node.domain == "com.microsoft" for key in node.output}
    return [v for v in graph.value_info if v.name in fused and any(dimension_names(v))]
