"""What reading and cutting do for a language model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from partitioner.formats.onnx.inference import Names, describe
from partitioner.graph.caching import FUSED_ATTENTION
from partitioner.graph.decoder import Decoder
from partitioner.graph.examples import ASSUMED_LENGTH, Sizes, fits
from partitioner.graph.graph import Graph, Node, Tensor
from partitioner.graph.state import length_axis
from partitioner.runtime.generation.steps import FIRST_LOGITS

_PRODUCTS = ("MatMul", "MatMulNBits")
# A bias, a scale or a soft cap, which treat each position on its own.
_AFTER_HEAD = ("Add", "Mul", "Div", "Tanh", "Cast", "Identity")
_SLICES_BY_INPUTS = 10  # the opset
_PAST_KEY = 3  # its place among fused attention's inputs


def leaves_caches(
    decoder: Decoder, tensors: Mapping[str, Tensor], given: Mapping[str, Sizes]
) -> bool:
    """Whether the `given` shapes are none, or a prompt's, which the other inputs must follow."""
    are_sound = (key in decoder.roles and fits(tensors[key].shape, given[key]) for key in given)
    return not given or (decoder.tokens in given and all(are_sound))


def step_shapes(
    decoder: Decoder,
    caches: Sequence[str],
    tensors: Mapping[str, Tensor],
    names: Mapping[str, Names],
    dims: Mapping[str, int],
) -> dict[str, Sizes]:
    """The inputs of one step of generation: a new token after a short past, unless `dims` say more.

    It is empty where no cache grows, or where one has another open size, which the user must give.
    """

    def size(key: str, axis: int, usual: int) -> int:
        return (tensors[key].shape or ())[axis] or dims.get(names[key][axis] or "", usual)

    new = size(decoder.tokens, 1, 1)
    totals = [size(key, 1, 0) for key, role in decoder.roles.items() if role == "mask"]
    usual_past = max(0, totals[0] - new) if any(totals) else ASSUMED_LENGTH
    shapes, past = {}, None
    for key in caches:
        shape = tensors[key].shape or ()
        named = [axis for axis, name in enumerate(names[key]) if "batch" in (name or "").lower()]
        batch_axis = named[0] if named else 0
        grows = length_axis(tensors[key], batch_axis, names[key])
        past = past if grows is None else size(key, grows, usual_past)
        usual = {batch_axis: 1, grows: usual_past}
        shapes[key] = tuple(size(key, axis, usual.get(axis, -1)) for axis in range(len(shape)))
        if not shape or -1 in shapes[key]:
            return {}
    if past is None:
        return {}
    for key, role in decoder.roles.items():
        shape = tensors[key].shape or ()
        whole = {"mask": (1, past + new), "places": (new,)}
        wanted = whole.get(role, (1, new) if len(shape) == 2 else (1,) * len(shape))
        shapes[key] = tuple(fixed or free for fixed, free in zip(shape, wanted, strict=True))
    return shapes


def head_sizes(
    graph: Any, names: Mapping[str, Names], infer: Callable[[], Mapping[str, Tensor]]
) -> dict[str, int]:
    """ONNX Runtime's builder gives a head's size only a name. The queries' width tells it."""
    fused = [n for n in graph.node if n.op_type == FUSED_ATTENTION and len(n.input) > _PAST_KEY]
    open_sizes = [
        (name, node) for node in fused for name in names.get(node.input[_PAST_KEY], ())[-1:] if name
    ]
    if not open_sizes:
        return {}
    sizes, tensors = {}, infer()
    recorded = {value.name: describe(value) for value in graph.value_info}
    for name, node in open_sizes:
        counts = {attribute.name: attribute.i for attribute in node.attribute}
        # Without an input of their own, the keys and values are packed behind the queries.
        packed = 0 if node.input[1] else 2 * counts.get("kv_num_heads", 0)
        heads = counts.get("num_heads", 0) + packed
        for known in (recorded, tensors):
            shape = known[node.input[0]].shape if node.input[0] in known else None
            if shape and shape[-1] and heads:
                sizes[name] = shape[-1] // heads
    return sizes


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
