"""What each operation does to positions in an image, in one form for every format."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from partitioner.graph.naming import plain_op
from partitioner.graph.stored import Attributes

if TYPE_CHECKING:
    from partitioner.graph.graph import Node, Tensor


@dataclass(frozen=True)
class Window:
    """Along one axis. `padding` is what goes before, or None if the input's size would decide."""

    size: int = 1
    stride: int = 1
    padding: int | None = 0


Windows = tuple[Window, Window]

SLIDING = {
    *(f"{kind}{rank}D" for rank in (1, 2) for kind in ("Conv", "DepthwiseConv", "SeparableConv")),
    *(f"{kind}Pooling{rank}D" for rank in (1, 2) for kind in ("Max", "Average")),
    *("DepthwiseConv2dNative", "MaxPool", "AvgPool", "Conv", "AveragePool"),
}
_POINTWISE = {
    *("activation", "relu", "relu6", "leakyrelu", "prelu", "elu", "selu", "gelu", "silu", "swish"),
    *("sigmoid", "hardsigmoid", "hardswish", "hardsilu", "tanh", "softplus", "softsign", "erf"),
    *("add", "addv2", "addn", "biasadd", "sub", "subtract", "mul", "multiply", "div", "divide"),
    *("realdiv", "truediv", "truedivide", "average", "maximum", "minimum", "neg", "negative"),
    *("abs", "absolute", "exp", "log", "sqrt", "rsqrt", "square", "pow", "power", "floor", "cast"),
    *("clip", "clipbyvalue", "greaterequal", "select", "selectv2", "identity", "identityn", "copy"),
    *("stopgradient", "dropout", "spatialdropout1d", "spatialdropout2d", "gaussiannoise", "lrn"),
    *("batchnormalization", "fusedbatchnorm", "fusedbatchnormv2", "fusedbatchnormv3", "rescaling"),
    *("normalization", "customscalelayer", "layerscale", "activityregularization", "embedding"),
    *("dense", "modelinput"),
}
_ALONG_AN_AXIS = {"concatenate", "concat", "concatv2", "softmax", "layernormalization"}
# The transposes that move an image's channels.
TO_CHANNELS_LAST, TO_CHANNELS_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


def windows_of(node: "Node", source: "Tensor", channels_first: bool, spread: Any) -> Windows | None:
    """None for an operation whose effect is not known. `spread` multiplies the dilation."""
    attrs, name, rank = node.attrs, plain_op(node.op), len(source.shape or ())
    if node.op in SLIDING:
        return _sliding(attrs, source, channels_first, spread)
    if "explicit_paddings" in attrs and rank == 4 and name in ("pad", "padv2", "mirrorpad"):
        before = _spatial(attrs["explicit_paddings"][::2], channels_first, 0)
    elif name.startswith(("zeropadding", "cropping")) and rank <= 4:
        amounts = attrs["padding" if "padding" in name else "cropping"]
        before = [pair[0] for pair in amounts] if rank == 4 else [0, amounts[0]]
        before = before if "padding" in name else [-amount for amount in before]
    elif "before" in attrs:
        before = attrs["before"]
    elif name in _ALONG_AN_AXIS:
        axis = attrs.get("axis", -1)
        axes = {a % max(1, rank) for a in (axis if isinstance(axis, list | tuple) else [axis])}
        return (Window(), Window()) if axes == {1 if channels_first else rank - 1} else None
    elif name in _POINTWISE or attrs.get("perm") in (TO_CHANNELS_LAST, TO_CHANNELS_FIRST):
        before = [0, 0]
    else:
        return None
    return Window(padding=before[0]), Window(padding=before[1])


def _spatial(values: Any, channels_first: bool, neutral: Any) -> list[Any]:
    """Height and width, from a value for each axis or for each spatial one."""
    given = [neutral] if values is None else list(values)
    if len(given) == 4:
        return given[2:] if channels_first else given[1:3]
    return [neutral, *given][-2:]


def _sliding(
    attrs: Attributes, source: "Tensor", channels_first: bool, spread: Any
) -> Windows | None:
    def first(*keys: str) -> Any:
        return next((attrs[key] for key in keys if key in attrs), None)

    kernel = first("kernel_size", "pool_size", "ksize", "kernel_shape")
    # A sequence's example length is only an assumption.
    shape = source.example if len(source.example or ()) == 4 else source.shape or (None,) * 4
    if kernel is None or shape is None or len(shape) not in (3, 4):
        return None
    lengths = _spatial(shape[2:] if channels_first else shape[1:-1], False, 1)
    kernels, strides, dilations = (
        _spatial(values, channels_first, 1)
        for values in (kernel, first("strides"), first("dilation_rate", "dilations"))
    )
    pads = attrs.get("pads", [])
    explicit = attrs.get("explicit_paddings", [])[::2] or pads[: len(pads) // 2] or None
    windows = []
    for axis, (length, stride) in enumerate(zip(lengths, strides, strict=True)):
        size = (kernels[axis] - 1) * dilations[axis] * spread[axis] + 1
        before: int | None = _spatial(explicit, channels_first, 0)[axis]
        if attrs.get("padding") == "causal":
            before = size - 1
        elif attrs.get("padding") in ("same", "same_upper"):
            before = same_padding(size, stride, length)
        elif attrs.get("padding") == "same_lower":
            before = None
        windows.append(Window(size, stride, before))
    return windows[0], windows[1]


def same_padding(size: int, stride: int, length: int | None) -> int | None:
    """What TensorFlow puts before. An odd one out goes after."""
    if length is None:
        return (size - 1) // 2 if stride == 1 or size <= 2 else None
    return max(0, size - (length % stride or stride)) // 2
