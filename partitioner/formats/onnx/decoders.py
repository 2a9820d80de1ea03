"""What reading and cutting do for a language model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from partitioner.formats.onnx.inference import Names
from partitioner.graph.decoder import Decoder
from partitioner.graph.examples import ASSUMED_LENGTH, Sizes
from partitioner.graph.graph import Graph, Node, Tensor
from partitioner.graph.state import length_axis
from partitioner.runtime.generation.steps import FIRST_LOGITS

_PRODUCTS = ("MatMul", "MatMulNBits")
# A bias, a scale or a soft cap, which treat each position on its own.
_AFTER_HEAD = ("Add", "Mul", "Div", "Tanh", "Cast", "Identity")
_SLICES_BY_INPUTS = 10  # the opset


def step_shapes(
    decoder: Decoder,
    caches: Sequence[str],
    tensors: Mapping[str, Tensor],
    names: Mapping[str, Names],
    dims: Mapping[str, int],
) -> dict[str, Sizes]:
    """The inputs of one step of generation: a new token after a short past, unless `dims` say more.

    It is empty where a cache has another open size, which the user must give.
    """

    def size(key: str, axis: int, usual: int) -> int:
        return (tensors[key].shape or ())[axis] or dims.get(names[key][axis] or "", usual)

    shapes, past = {}, ASSUMED_LENGTH
    for key in caches:
        shape = tensors[key].shape or ()
        named = [axis for axis, name in enumerate(names[key]) if "batch" in (name or "").lower()]
        batch_axis = named[0] if named else 0
        grows = length_axis(tensors[key], batch_axis, names[key])
        past = past if grows is None else size(key, grows, ASSUMED_LENGTH)
        usual = {batch_axis: 1, grows: past}
        shapes[key] = tuple(size(key, axis, usual.get(axis, -1)) for axis in range(len(shape)))
        if not shape or -1 in shapes[key]:
            return {}
    new = size(decoder.tokens, 1, 1)
    for key, role in decoder.roles.items():
        rank = len(tensors[key].shape or ())
        whole = {"mask": (1, past + new), "places": (new,)}
        shapes[key] = whole.get(role, (1, new) if rank == 2 else (1,) * rank)
    return shapes


def head_of(graph: Graph) -> Node | None:
    """The product that turns each position's hidden state into its logits."""
    if not graph.decoder or "logits_kept" in graph.decoder.roles.values():
        return None
    node = graph.producers[graph.decoder.logits]
    # Other outputs must keep all their positions.
    ends = {port.tensor for port in graph.outputs} - {graph.decoder.logits}
    while len(node.reads) == len(node.outputs) == 1 and node.outputs[0].id not in ends:
        if len(graph.consumers[node.outputs[0].id]) > 1:
            break
        if node.op in _PRODUCTS:
            return node if len(graph.tensors[node.reads[0]].example or ()) == 3 else None
        if node.op not in _AFTER_HEAD:
            break
        node = graph.producers[node.reads[0]]
    return None


def let_head_skip(model: Any, head: Node) -> None:
    """Give a stage an optional input that names the first position whose logits are wanted."""
    graph, (hidden,), (logits,) = model.graph, head.reads, head.outputs
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    place, product = next(
        (n, node) for n, node in enumerate(graph.node) if logits.id in node.output
    )
    if opset < _SLICES_BY_INPUTS or product.input[0] != hidden:
        return
    bounds = {FIRST_LOGITS: 0, f"{FIRST_LOGITS}.end": 2**62, f"{FIRST_LOGITS}.axis": 1}
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array([value], "int64"), name)
        for name, value in bounds.items()
    )
    graph.input.append(
        onnx.helper.make_tensor_value_info(FIRST_LOGITS, onnx.TensorProto.INT64, [1])
    )
    product.input[0] = kept = f"{FIRST_LOGITS}.hidden"
    graph.node.insert(place, onnx.helper.make_node("Slice", [hidden, *bounds], [kept], kept))
    for value in graph.output:
        if value.name == logits.id and len(value.type.tensor_type.shape.dim) == 3:
            value.type.tensor_type.shape.dim[1].Clear()
