"""Makes mobius' graph fit to be read and cut: its names, its groups and its shapes."""

import re

import onnx_ir as ir
import onnx_shape_inference
from onnx_ir.passes import common

from partitioner.formats.checkpoints.decoders.building import stored
from partitioner.formats.onnx.module_names import MOBIUS_SCOPES, mobius_module
from partitioner.graph.caching import FUSED_ATTENTION
from partitioner.graph.naming import NamePool

_LENGTHS = "lengths"
_SKIPS = ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
_DIMENSIONS = {
    "sequence_len": "sequence",
    "past_sequence_len": "past_sequence",
    "past_seq_len + seq_len": "total_sequence",
    "past_sequence_len + sequence_len": "total_sequence",
}
_JOINED = re.compile(r"q_proj\.(weight|bias)__.*")


def tidy(model: ir.Model) -> None:
    graph = model.graph
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    _fold_offsets(graph)
    for name in _SKIPS:  # ONNX Runtime has kernels for these
        model.functions.pop(("com.microsoft", name, ""), None)
    common.RemoveUnusedNodesPass()(model)
    common.RemoveUnusedFunctionsPass()(model)  # type: ignore[no-untyped-call]
    _group_lengths(graph)
    _group_projections(graph)
    _name_weights(graph)
    _name_tensors(graph)
    _infer_shapes(model)


def _fold_offsets(graph: ir.Graph) -> None:
    """Gemma adds 1 to the weight of each normalisation."""
    for node in list(graph):
        tensors = [value.const_value for value in node.inputs if value and value.is_initializer()]
        if node.op_type == "Add" and len(tensors) == 2:
            first, second = (tensor.numpy() for tensor in tensors if tensor is not None)
            total = stored(graph, f"{_module(node)}.scale", first + second)
            node.outputs[0].replace_all_uses_with(total)


def _module(node: ir.Node) -> str:
    return mobius_module(node.metadata_props.get(MOBIUS_SCOPES, ""))


def _move(node: ir.Node, module: str) -> None:
    node.metadata_props[MOBIUS_SCOPES] = repr([module])


def _group_lengths(graph: ir.Graph) -> None:
    """A graph's order puts them just before the first attention, so their group lies within it."""
    first = next((node for node in graph if node.op_type == FUSED_ATTENTION), None)
    if first is None:
        return
    group = f"{_module(first)}.{_LENGTHS}"
    known = {value for value in graph.inputs if value.name == "attention_mask"}
    for node in graph:
        read = {value for value in node.inputs if value and not value.is_initializer()}
        if read and read <= known:
            known.update(node.outputs)
            _move(node, group)
    for value, name in zip(first.inputs[5:7], ("last_position", "total"), strict=True):
        if value and (producer := value.producer()):
            value.name = f"{_LENGTHS}.{name}"
            _move(producer, f"{group}.{name}")


def _group_projections(graph: ir.Graph) -> None:
    """The queries, keys and values come from one product, which has no module."""
    for name, weight in graph.initializers.items():
        if _JOINED.search(name):
            for node in weight.consumers():
                _move(node, f"{_module(node)}.qkv_proj")


def _name_weights(graph: ir.Graph) -> None:
    for name, weight in list(graph.initializers.items()):
        plain = _JOINED.sub(r"qkv_proj.\1", name).replace(".weight_t", ".weight")
        if plain not in graph.initializers:
            weight.name = plain


def _name_tensors(graph: ir.Graph) -> None:
    """Nodes get their names when the file is read, as those of any export do."""
    pool = NamePool("#")
    for name in (*graph.initializers, *(value.name for value in (*graph.inputs, *graph.outputs))):
        pool.take(name or "")
    for node in graph:
        module, operator = _module(node), node.op_type.lower()
        for key in node.metadata_props.keys() - {MOBIUS_SCOPES}:
            del node.metadata_props[key]
        for position, value in enumerate(node.outputs):
            value.metadata_props.clear()
            if value.is_graph_output() or (value.name or "").startswith(f"{_LENGTHS}."):
                continue
            if node.op_type in _SKIPS:
                operator = "residual" if position else "output"
            is_left_out = node.op_type in _SKIPS and position and not value.uses()
            value.name = "" if is_left_out else pool.take(f"{module}.{operator}".lstrip("."))


def _infer_shapes(model: ir.Model) -> None:
    """Anew, since fusing leaves tensors without a type."""
    graph = model.graph
    ends = {
        value: ir.Shape(
            [d if isinstance(d, int) else _DIMENSIONS.get(str(d), str(d)) for d in dims]
        )
        for value in (*graph.inputs, *graph.outputs)
        if (dims := value.shape)
    }
    for node in graph:
        for value in node.outputs:
            value.shape = None
    for value in graph.inputs:
        value.shape = ends[value]
    onnx_shape_inference.infer_symbolic_shapes(model, warn_on_missing=False)
    for value in (value for node in graph for value in node.outputs):
        if value.shape:  # some sizes come as names, such as "48"
            value.shape = ir.Shape([int(str(d)) if str(d).isdigit() else d for d in value.shape])
    for value, shape in ends.items():
        value.shape = shape
