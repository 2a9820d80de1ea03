"""What became of a stage's weights, read from the quantised model itself."""

from collections import Counter
from collections.abc import Iterator

import onnx_ir as ir

from partitioner.targets.quantising import kernels, sizes
from partitioner.wording import byte_size, name_some, plural

_PRODUCT, _TABLE, _CONVOLUTION = "matrix product", "table", "convolution"
_PACKED = {"MatMulNBits": _PRODUCT, "GatherBlockQuantized": _TABLE}
_WHY_8_BITS = {
    _PRODUCT: "a head over a vocabulary picks the answer",
    _TABLE: "only a large vocabulary that no head shares goes to 4",
    _CONVOLUTION: "ONNX Runtime has none in 4",
}
_LEAST_SHARE_NAMED = 0.05
_NO_MATRIX = "only a finite matrix of 16 or 32 bits is packed, along an axis of 32 values or more"
_NO_RANGES = "a convolution is only calibrated in float32, on samples, outside loops and branches"
_WHY_FLOAT = {
    **dict.fromkeys(("Gemm", "Gather"), _NO_MATRIX),
    "MatMul": f"{_NO_MATRIX}, and as the second factor",
    **dict.fromkeys(kernels.OPS, _NO_RANGES),
}


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for _, tensor in _weights(model))


def describe(model: ir.Model, bits: int, bytes_before: int) -> tuple[str, ...]:
    counts = Counter(filter(None, map(_kind, model.graph.all_nodes())))
    parts = [
        f"{plural(count, kind)} in {used} bits" + (f" ({_WHY_8_BITS[kind]})" if used > bits else "")
        for (used, kind), count in sorted(counts.items())
    ]
    summary = "it has no weights that can be made smaller, and computes as before."
    if parts:
        summary = (
            f"its weights went from {byte_size(bytes_before)} to {byte_size(weight_bytes(model))}, "
            f"with {', '.join(parts)}. Biases, normalisations and small weights save too little, "
            "and stay in float."
        )
    return (summary, *_left_in_float(model))


def _weights(model: ir.Model) -> Iterator[tuple[ir.Value, ir.TensorProtocol]]:
    stored = (value for graph in model.graphs() for value in graph.initializers.values())
    return ((value, value.const_value) for value in stored if value.const_value is not None)


def _kind(node: ir.Node) -> tuple[int, str] | None:
    if node.op_type in _PACKED:
        return node.attributes.get_int("bits", 4), _PACKED[node.op_type]
    kernel = node.inputs[1] if node.op_type in kernels.OPS else None
    writer = kernel and kernel.producer()
    return (8, _CONVOLUTION) if writer and writer.op_type == "DequantizeLinear" else None


def _left_in_float(model: ir.Model) -> Iterator[str]:
    left: dict[str, dict[str, int]] = {}
    for value, tensor in _weights(model):
        is_matrix = sum(size > 1 for size in tensor.shape.numpy()) > 1
        if is_matrix and tensor.size >= sizes.FEWEST_VALUES and tensor.dtype.is_floating_point():
            for op in {node.op_type for node in value.consumers()} - _PACKED.keys():
                left.setdefault(op, {})[str(value.name)] = tensor.nbytes
    for op, held in sorted(left.items()):
        if sum(held.values()) < _LEAST_SHARE_NAMED * weight_bytes(model):
            continue
        reason = _WHY_FLOAT.get(op, "only products, lookups and convolutions are quantised")
        size, names = byte_size(sum(held.values())), name_some(list(held), 2)
        yield f"{size} that {op} nodes read stay in float ({names}): {reason}."
