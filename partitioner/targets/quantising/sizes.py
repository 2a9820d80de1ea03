"""Which weights get how many bits. The planner and the quantiser both go by this."""

import math

from partitioner.graph.graph import Graph, Node, Weight

BITS = {"int8": 8, "int4": 4}
# The values that share a scale and a zero point. 64 are up to 5% faster, but double the loss in
# perplexity.
BLOCK = 32
FEWEST_VALUES, _LEAST_DEPTH = 1024, 32
# BERT has 30,522 words, and the widest layers of a 70B model have 28,672 outputs.
_FEWEST_WORDS, _LEAST_WORD_DEPTH = 30_000, 256

# As ONNX, TensorFlow and Keras call them.
_PRODUCTS = (
    *("MatMul", "Gemm", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Matmul"),
    *("Dense", "EinsumDense", "MultiHeadAttention", "GroupQueryAttention"),
)
_LOOKUPS = ("Gather", "GatherV2", "ResourceGather", "Embedding")
_CONVOLUTIONS = (
    *("Conv", "Conv1D", "Conv2D", "Conv3D", "DepthwiseConv1D", "DepthwiseConv2D"),
    *("DepthwiseConv2dNative", "SeparableConv1D", "SeparableConv2D", "ConvTranspose"),
    *("Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose", "Conv2DBackpropInput"),
)
_QUANTISED = (
    "Quantize",
    "Dequantize",
    "QLinear",
    "QGemm",
    "QAttention",
    "Integer",
    "NBits",
    "Bnb4",
)


def is_worth_packing(rows: int, depth: int) -> bool:
    """Blocks lie along the depth, and are padded."""
    return depth >= _LEAST_DEPTH and rows * depth >= FEWEST_VALUES


def product_bits(bits: int, rows: int) -> int:
    """A head that scores a vocabulary picks the answer, and no later layer evens out its error."""
    return 8 if rows >= _FEWEST_WORDS else bits


def table_bits(bits: int, rows: int, depth: int) -> int:
    """Other tables than those of words hold positions or angles, which 4 bits would blur."""
    return bits if rows >= _FEWEST_WORDS and depth >= _LEAST_WORD_DEPTH else 8


def needs_ranges(node: Node) -> bool:
    return node.op in _CONVOLUTIONS and any(_width(weight) == 4 for weight in node.weights)


def why_not(graph: Graph, node: Node) -> str | None:
    # A DequantizeLinear of stored values is no node: its reader holds the integers.
    holds_integers = node.op in (*_PRODUCTS, *_CONVOLUTIONS) and any(
        weight.count >= FEWEST_VALUES and _width(weight) < 2 for weight in node.weights
    )
    if holds_integers or node.attrs.get("quantization") or any(w in node.op for w in _QUANTISED):
        return (
            "the model is quantised there already, and would only lose accuracy a second time. "
            f"It runs as it is on '{graph.traits.default_target}'"
        )
    return None


def stored_bytes(bits: int, graph: Graph, node: Node, weight: Weight) -> int:
    """What one of a node's weights takes in the stage's file."""
    if weight.count < max(other.count for other in node.weights) or _width(weight) not in (2, 4):
        return weight.nbytes
    if needs_ranges(node):
        # Each channel also has a scale and a zero point, for its kernel and for its bias.
        return weight.count + 13 * _channels(graph, node)
    if node.op in _LOOKUPS and node.outputs:
        sized = node.outputs[0]
    elif node.op in _PRODUCTS and node.reads:
        sized = graph.tensors[node.reads[0]]
    else:
        return weight.nbytes
    depth = (sized.example or sized.shape or (None,))[-1] or BLOCK
    rows, blocks = weight.count // depth, math.ceil(depth / BLOCK)
    if not is_worth_packing(rows, depth):
        return weight.nbytes
    bits = table_bits(bits, rows, depth) if node.op in _LOOKUPS else product_bits(bits, rows)
    scales, zero_points = blocks * round(_width(weight)), math.ceil(blocks * bits / 8)
    return rows * (blocks * BLOCK * bits // 8 + scales + zero_points)


def _width(weight: Weight) -> float:
    return weight.nbytes / max(1, weight.count)


def _channels(graph: Graph, node: Node) -> int:
    shape = node.outputs[0].example if node.outputs else None
    first = graph.traits.channels_first if node.channels_first is None else node.channels_first
    return shape[1 if first else -1] if shape and len(shape) > 1 else 0
