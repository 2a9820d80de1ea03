"""What an ONNX node reads, holds and costs, its loops, branches and functions included."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from partitioner.formats.onnx.files import holds_tensor, subgraphs
from partitioner.formats.onnx.inference import dtype_name
from partitioner.formats.operators import Operator, Shapes, plain_flops, product_flops
from partitioner.graph.graph import Weight, dtype_bytes
from partitioner.graph.stored import Attributes

_RANDOM = ("Random", "Multinomial", "Bernoulli", "Sampling")

Functions = Mapping[tuple[str, str], Any]


def functions_of(model: Any) -> Functions:
    return {(function.domain, function.name): function for function in model.functions}


def with_inner(node: Any, functions: Functions) -> Iterator[Any]:
    pending, opened = [node], set()
    while pending:
        yield (current := pending.pop())
        pending += [inner for graph in subgraphs(current) for inner in graph.node]
        key = current.domain, current.op_type
        if key in functions and key not in opened:
            opened.add(key)
            pending += functions[key].node


def stored_weights(graph: Any) -> dict[str, Weight]:
    """What a graph holds itself, by tensor."""
    tensors = [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]
    stored = {tensor.name: _weight(tensor.name, tensor) for tensor in tensors}
    for node in filter(holds_tensor, graph.node):
        stored[node.output[0]] = _weight(node.name or node.output[0], node.attribute[0].t)
    return stored


def read_operators(model: Any) -> list[Operator]:
    functions = functions_of(model)
    switched_off = _false_constants(model.graph)
    return [_operator(node, functions, switched_off) for node in model.graph.node]


def _operator(node: Any, functions: Functions, switched_off: set[str]) -> Operator:
    writes = tuple(name for name in node.output if name)
    name = node.name or next(iter(writes), node.op_type)
    members = list(with_inner(node, functions))
    bodies = [graph for member in members for graph in subgraphs(member)]
    attrs = _attributes(node)
    if len(members) > 1:
        attrs["operators"] = len(members)
    switched_off = switched_off.union(*map(_false_constants, bodies)) if bodies else switched_off
    if is_random := any(_is_random(member, switched_off) for member in members):
        attrs["random"] = True
    held = tuple(
        Weight(f"{name}/{number}/{weight.id}", weight.count, weight.nbytes)
        for number, body in enumerate(bodies)
        for weight in stored_weights(body).values()
    )
    return Operator(name, node.op_type, tuple(_reads(node)), writes, node, is_random, attrs, held)


def _attributes(node: Any) -> Attributes:
    attrs: Attributes = {}
    for attribute in node.attribute:
        if attribute.name in ("kernel_shape", "strides", "dilations", "pads", "perm"):
            attrs[attribute.name] = list(attribute.ints)
        elif attribute.name == "auto_pad" and attribute.s != b"NOTSET":
            attrs["padding"] = attribute.s.decode(errors="replace").lower()
        elif attribute.name == "axis":
            attrs["axis"] = attribute.i
    return attrs


def _is_random(node: Any, switched_off: set[str]) -> bool:
    if node.op_type == "Dropout":
        training_mode = node.input[2] if len(node.input) > 2 else ""
        return bool(training_mode) and training_mode not in switched_off
    return bool(node.op_type.startswith(_RANDOM))


def _false_constants(graph: Any) -> set[str]:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in filter(holds_tensor, graph.node)}
    return {
        name
        for name, tensor in tensors.items()
        if tensor.data_type == onnx.TensorProto.BOOL
        and not any(tensor.raw_data or tensor.int32_data)
    }


def _reads(node: Any) -> list[str]:
    """A loop's or branch's body may read any tensor of the graph around it."""
    found = [name for name in node.input if name]
    for graph in subgraphs(node):
        local = {item.name for item in (*graph.input, *graph.initializer)}
        local.update(name for inner in graph.node for name in inner.output)
        wanted = [*(name for inner in graph.node for name in _reads(inner))]
        found += [name for name in (*wanted, *(v.name for v in graph.output)) if name not in local]
    return found


def _weight(name: str, tensor: Any) -> Weight:
    dtype = dtype_name(tensor.data_type)
    count = 0 if dtype == "int64" else math.prod(tensor.dims)  # sizes and axes are no parameters
    return Weight(name, count, count * dtype_bytes(dtype))


def count_flops(operator: Operator, shapes: Shapes) -> int:
    first, second, third, output = operator.sizes(shapes)
    if operator.op in ("Conv", "ConvInteger"):
        return product_flops(output, second and second[1:])
    if operator.op == "ConvTranspose":
        return product_flops(first, second and second[1:])
    if operator.op in ("MatMul", "MatMulInteger", "MatMulNBits"):
        return product_flops(output, first and first[-1:])
    if operator.op == "Gemm" and first and output:
        return product_flops(output, [math.prod(first) // max(1, output[0])])
    if operator.op in ("GroupQueryAttention", "MultiHeadAttention", "Attention"):
        # Each value of the output takes one product with every key, and one with every value.
        cache = shapes.get(operator.writes[1]) if len(operator.writes) > 1 else None
        if cache and len(cache) > 3:
            return product_flops(output, [2 * cache[-2]])
    if operator.op in ("LSTM", "GRU", "RNN") and first and second and third:
        return product_flops(first[:2], [math.prod(second) + math.prod(third)])
    return plain_flops(operator, shapes)
