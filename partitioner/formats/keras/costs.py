"""Floating-point operations of one layer call. A multiply-add counts as two."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from partitioner.graph.naming import plain_op

Shapes = Sequence[Sequence[int]]

_MOVES_DATA = (
    *("Reshape", "Flatten", "Permute", "Identity", "Concatenate", "RepeatVector", "Embedding"),
    *("Dropout", "Padding", "Cropping", "Masking", "Gaussian", "Random", "ModelInput", "GetItem"),
    *("Cast", "Squeeze", "ExpandDims", "Transpose", "Split", "Stack", "Unstack", "Slice", "Copy"),
    *("Pad", "Tile", "Take", "Concat", "Gather", "ActivityRegularization", "Swapaxes"),
)
_PROJECTIONS = (keras.layers.Dense, keras.layers.EinsumDense, keras.layers.TernaryDense)
_PER_ELEMENT = {
    "BatchNormalization": 2,
    "LayerNormalization": 7,
    "GroupNormalization": 7,
    "Softmax": 4,
}


def count_flops(op: str, layer: Any, inputs: Shapes, outputs: Shapes) -> int:
    plain = plain_op(op)
    if not inputs or any(word.lower() in plain for word in _MOVES_DATA):
        return 0
    size = math.prod(outputs[0])
    layers = keras.layers
    if isinstance(layer, layers.MultiHeadAttention | layers.GroupQueryAttention):
        return _attention(layer, inputs, size)
    if isinstance(layer, layers.Attention):
        return 4 * math.prod(inputs[0]) * inputs[-1][-2]
    if op in _PER_ELEMENT:
        return size * _PER_ELEMENT[op]
    if "pool" in plain:
        window = math.prod(getattr(layer, "pool_size", None) or ())
        return size * window if window > 1 else math.prod(inputs[0])
    if "matmul" in plain or plain in ("dot", "einsum", "tensordot"):
        return 2 * size * inputs[0][-1]
    kernels = _kernel_shapes(layer) if isinstance(layer, layers.Layer) else []
    if not kernels:
        return max(size, math.prod(inputs[0]))
    multiply_adds = sum(map(math.prod, kernels))
    return 2 * multiply_adds * _applications(layer, inputs[0], outputs[0], kernels[-1])


def _kernel_shapes(layer: Any) -> Shapes:
    """Those of the float kernels. A quantised one is packed, and has scales beside it."""
    shapes = []
    for inner in layer._flatten_layers():
        if isinstance(inner, _PROJECTIONS):
            shapes.append(inner.kernel_shape)
        else:
            variables = (*inner._trainable_variables, *inner._non_trainable_variables)
            shapes += [w.shape for w in variables if "kernel" in w.name and "lora" not in w.name]
    return shapes


def _applications(
    layer: Any, source: Sequence[int], result: Sequence[int], kernel: Sequence[int]
) -> int:
    """How many times the layer applies its kernels."""
    name = type(layer).__name__
    channels = 1 if getattr(layer, "data_format", "") == "channels_first" else -1
    if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional):
        return math.prod(source[:-1])
    if name.endswith("Transpose"):
        return math.prod(source) // source[channels]
    if name == "EinsumDense":
        kept = set(layer.equation.split("->")[1])
        letters = layer.equation.split("->")[0].split(",")[1]
        width = math.prod(n for n, c in zip(kernel, letters, strict=True) if c in kept)
        return math.prod(result) // width
    return math.prod(result) // max(1, result[channels])


def _attention(layer: Any, inputs: Shapes, size: int) -> int:
    query, value = inputs[0], inputs[1] if len(inputs) > 1 else inputs[0]
    queries, keys = math.prod(query[:-1]), math.prod(value[:-1])
    width = math.prod(layer._query_dense.kernel_shape[1:])
    projections = queries * query[-1] * width + 2 * keys * value[-1] * width + size * width
    return 2 * projections + 4 * queries * (keys // value[0]) * width
