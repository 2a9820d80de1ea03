"""What SMAUG's backends can take and how long they would need, from the graph alone."""

import math

from partitioner.graph.graph import Graph, Node
from partitioner.graph.windows import same_padding

SMV, REFERENCE = "SMV", "Reference"
ALIGNMENT = 8
SCRATCHPAD_ELEMENTS = 16_384
_PROCESSING_ELEMENTS, _MACS_EACH = 8, 32
# From SMAUG's example simulation. The Reference backend is plain code on its CPU.
_ACCELERATOR_HERTZ, _CPU_HERTZ = 1e9, 2.5e9
_MEMORY_BYTES_PER_SECOND, _TILE_SET_UP_CYCLES = 12.8e9, 100

_POOLS = ("MaxPooling2D", "AveragePooling2D", "GlobalAveragePooling2D", "GlobalMaxPooling2D")
_OPS = {
    *("Conv2D", "DepthwiseConv2D", "Dense", "BatchNormalization", "Flatten", "ZeroPadding2D"),
    *("Activation", "ReLU", "LeakyReLU", "ELU", "Softmax", "Dropout", "Identity", *_POOLS),
    *("Add", "Multiply", "Concatenate", "LSTM", "AdditiveAttention"),
}


def _ceil(count: int, step: int) -> int:
    return -(-count // step)


def aligned(width: int) -> int:
    return _ceil(width, ALIGNMENT) * ALIGNMENT


def embedding(kernel: list[int], strides: list[int], lengths: list[int]) -> tuple[int, list[int]]:
    """The side of an odd square for which SMAUG's `same` padding is TensorFlow's, and where in it
    the kernel starts."""
    before = [same_padding(*axis) or 0 for axis in zip(kernel, strides, lengths, strict=True)]
    after = [size - 1 - padding for size, padding in zip(kernel, before, strict=True)]
    reach = max(*before, *after)
    return 2 * reach + 1, [reach - padding for padding in before]


def _kernel(node: Node, shape: tuple[int, ...]) -> list[int]:
    """As it is exported: dilated with zeros, and embedded."""
    pairs = zip(node.attrs["kernel_size"], node.attrs["dilation_rate"], strict=True)
    kernel = [(size - 1) * dilation + 1 for size, dilation in pairs]
    if node.attrs["padding"] == "same":
        return [embedding(kernel, node.attrs["strides"], list(shape[1:3]))[0]] * 2
    return kernel


def obstacle(backend: str, graph: Graph, node: Node) -> str | None:
    if node.op not in _OPS:
        return "SMAUG has no such operator"
    for tensor in (*node.outputs, *(graph.tensors[key] for key in node.reads)):
        if tensor.shape is None or None in tensor.shape[1:] or len(tensor.shape) not in (2, 3, 4):
            return "SMAUG needs fixed shapes, of two to four axes"
    shape = graph.tensors[node.reads[0]].example or ()
    if node.channels_first or node.attrs.get("groups", 1) > 1:
        return "channels-first and grouped layers are not exported to SMAUG"
    if backend != SMV:
        return None
    if node.op in ("DepthwiseConv2D", "ZeroPadding2D"):
        return "SMV's depthwise convolution computes nothing, and its padding aborts"
    if node.op == "Conv2D":
        (height, width), channels = _kernel(node, shape), min(aligned(shape[3]), _MACS_EACH)
        smallest_tiles = (height * shape[2], _PROCESSING_ELEMENTS * height * width)
        if max(smallest_tiles) * channels > SCRATCHPAD_ELEMENTS:
            return "its smallest tile does not fit SMV's scratchpad"
    window = math.prod(node.attrs.get("pool_size", shape[1:3]))
    if node.op in _POOLS and window * ALIGNMENT > SCRATCHPAD_ELEMENTS:
        return "its window does not fit SMV's scratchpad"
    return None


def seconds(backend: str, graph: Graph, node: Node) -> float:
    """For one sample. On SMV, computing and moving tiles do not overlap."""
    if backend == REFERENCE:
        return node.flops / 2 / _CPU_HERTZ
    read = sum(graph.tensors[key].elements for key in node.reads)
    written, weights = sum(tensor.elements for tensor in node.outputs), node.params
    shape, result = (
        graph.tensors[node.reads[0]].example if node.reads else None,
        node.outputs[0].example,
    )
    cycles = node.flops / (2 * _PROCESSING_ELEMENTS * _MACS_EACH if weights else ALIGNMENT)
    if node.op in ("Conv2D", "Dense") and shape and result:
        # Processing elements take output channels, and their MACs take input channels.
        taps = math.prod(_kernel(node, shape)) if node.op == "Conv2D" else 1
        passes = _ceil(shape[-1], _MACS_EACH) * _ceil(result[-1], _PROCESSING_ELEMENTS)
        cycles = math.prod(result[:-1]) * taps * passes
    input_tiles, weight_tiles, output_tiles = (
        max(1, _ceil(count, SCRATCHPAD_ELEMENTS)) for count in (read, weights, written)
    )
    # Weights that do not fit at once are fetched again for each tile of the input.
    moved = read + written + weights * (input_tiles if weight_tiles > 1 else 1)
    cycles += _TILE_SET_UP_CYCLES * (input_tiles * weight_tiles + output_tiles)
    return cycles / _ACCELERATOR_HERTZ + 2 * moved / _MEMORY_BYTES_PER_SECOND
