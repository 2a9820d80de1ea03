"""Keras' feed-forward layers as SMAUG operators."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from partitioner.graph.windows import same_padding
from partitioner.targets.smaug.builder import Value
from partitioner.targets.smaug.hardware import embedding
from partitioner.targets.smaug.operations import Activation, Operations


def _leaky(slope: float) -> Activation:
    return {"activation": "LReLU", "lrelu_params": {"slope": slope}}


def _clipped(low: float, high: float) -> Activation:
    return {"activation": "HardTanh", "hard_tanh_params": {"min": low, "max": high}}


def _elu(alpha: float) -> Activation:
    return {"activation": "ELU", "elu_params": {"alpha": alpha}}


_ACTIVATIONS: dict[str, Activation] = {
    "linear": None,
    "relu": {"activation": "ReLU"},
    **{name.lower(): {"activation": name} for name in ("Tanh", "Sigmoid", "Softmax")},
    "leaky_relu": _leaky(0.2),
    "relu6": _clipped(0, 6),
    "hard_tanh": _clipped(-1, 1),
    "elu": _elu(1),
    "selu": {"activation": "SELU", "elu_params": {"alpha": 1.67326324, "lambda_param": 1.05070098}},
}


def activation_of(function: Any) -> Activation:
    name = getattr(function, "__name__", type(function).__name__)
    if name not in _ACTIVATIONS or not function.__module__.startswith("keras"):
        raise ValueError(f"SMAUG has no activation '{name}'.")
    return _ACTIVATIONS[name]


def _layer_activation(layer: Any) -> Activation:
    kind = type(layer).__name__
    if kind == "Activation":
        return activation_of(layer.activation)
    if kind == "ELU":
        return _elu(layer.alpha)
    if kind == "Softmax" and layer.axis == -1:
        return _ACTIVATIONS["softmax"]
    slope, top = getattr(layer, "negative_slope", 0), getattr(layer, "max_value", None)
    threshold = getattr(layer, "threshold", 0)
    if kind == "Softmax" or threshold or (slope and top is not None):
        raise ValueError(f"SMAUG has no {kind} with these settings.")
    return _leaky(slope) if slope else _ACTIVATIONS["relu"] if top is None else _clipped(0, top)


def _lengths(x: Value) -> list[int]:
    return [x.dims[x.layout.index(axis)] for axis in "HW"]


def _with_bias(ops: Operations, layer: Any, y: Value) -> Value:
    """SMAUG's products have no bias, and a fused softmax is dropped."""
    activation, bias = (
        activation_of(layer.activation),
        layer.bias.numpy() if layer.use_bias else None,
    )
    if bias is None:
        return ops.activate(y, activation)
    if len(y.dims) == 2 or activation == _ACTIVATIONS["softmax"]:
        return ops.activate(ops.plus(y, bias) if len(y.dims) == 2 else y, activation)
    return ops.normalise(y, (0, 1, 1, bias), activation)


def _convolution(ops: Operations, layer: Any, x: Value) -> Value:
    depthwise, given = type(layer).__name__ == "DepthwiseConv2D", layer.kernel.numpy()
    if depthwise and layer.depth_multiplier != 1:
        raise ValueError("SMAUG's depthwise convolution has no depth multiplier.")
    rates, same = layer.dilation_rate, layer.padding == "same"
    sizes = [(size - 1) * rate + 1 for size, rate in zip(given.shape, rates, strict=False)]
    side, (top, left) = embedding(sizes, layer.strides, _lengths(x)) if same else (0, [0, 0])
    kernel = np.zeros((side or sizes[0], side or sizes[1], *given.shape[2:]), "float32")
    kernel[top : top + sizes[0] : rates[0], left : left + sizes[1] : rates[1]] = given
    return _with_bias(ops, layer, ops.convolve(x, kernel, layer.strides, same, depthwise))


def _dense(ops: Operations, layer: Any, x: Value) -> Value:
    return _with_bias(ops, layer, ops.mix_channels(x, layer.kernel.numpy()))


def _pooling(ops: Operations, layer: Any, x: Value) -> Value:
    x, kind = ops.image(x), type(layer).__name__
    sizes, strides = (_lengths(x),) * 2 if "Global" in kind else (layer.pool_size, layer.strides)
    counts = {}
    for axis, length, size, stride in zip("HW", _lengths(x), sizes, strides, strict=True):
        counts[axis] = (length - size) // stride + 1
        pads = same_padding(size, stride, length) or counts[axis] != -(-length // stride)
        if getattr(layer, "padding", "") == "same" and pads:
            raise ValueError("SMAUG's pooling cannot pad.")
    dims = tuple(counts.get(axis, size) for axis, size in zip(x.layout, x.dims, strict=True))
    params = {"stride": strides, "pool_size": sizes}
    y = ops.add(
        "MaxPooling" if "Max" in kind else "AveragePooling", [x], dims, x.layout, pool_params=params
    )
    return ops.flatten(y) if "Global" in kind and not layer.keepdims else y


def _batch_normalisation(ops: Operations, layer: Any, x: Value) -> Value:
    if layer.axis not in (-1, len(layer.input.shape) - 1):
        raise ValueError("SMAUG normalises along the channels only.")
    scale = 1 / np.sqrt(layer.moving_variance.numpy() + layer.epsilon)
    gamma, beta = (
        layer.gamma.numpy() if layer.scale else 1,
        layer.beta.numpy() if layer.center else 0,
    )
    return ops.normalise(x, (layer.moving_mean.numpy(), scale, gamma, beta))


def _zero_padding(ops: Operations, layer: Any, x: Value) -> Value:
    x, edges = ops.image(x), dict(zip("HW", layer.padding, strict=True))
    pairs = [edges.get(axis, (0, 0)) for axis in x.layout]
    dims = tuple(size + sum(pair) for size, pair in zip(x.dims, pairs, strict=True))
    params = {"padding_size": [amount for pair in pairs for amount in pair]}
    return ops.add("Padding", [x], dims, x.layout, padding_params=params)


def _concatenation(ops: Operations, layer: Any, parts: list[Value]) -> Value:
    if layer.axis not in (-1, len(layer.output.shape) - 1):
        raise ValueError("only a concatenation of channels is exported to SMAUG.")
    return ops.join_channels(parts)


LAYERS: dict[str, Callable[[Operations, Any, Any], Value]] = {
    "Conv2D": _convolution,
    "DepthwiseConv2D": _convolution,
    "Dense": _dense,
    "BatchNormalization": _batch_normalisation,
    "ZeroPadding2D": _zero_padding,
    "Concatenate": _concatenation,
    "Flatten": lambda ops, _, x: ops.flatten(x),
    "Add": lambda ops, _, parts: functools.reduce(ops.plus, parts),
    "Multiply": lambda ops, _, parts: functools.reduce(ops.scaled, parts),
    **dict.fromkeys(("Dropout", "Identity"), lambda ops, _, x: x),
    **{f"{g}{kind}Pooling2D": _pooling for g in ("", "Global") for kind in ("Max", "Average")},
    **dict.fromkeys(
        ("Activation", "ReLU", "LeakyReLU", "ELU", "Softmax"),
        lambda ops, layer, x: ops.activate(x, _layer_activation(layer)),
    ),
}
