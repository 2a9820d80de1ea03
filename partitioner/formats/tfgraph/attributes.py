"""The settings of an op that are shown and analysed. Some arrive as constant inputs."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.layout import is_channels_first
from partitioner.graph.graph import Tensor
from partitioner.graph.stored import Attributes

_MOST_VALUES = 8


def attributes(node: Any, nodes: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Attributes:
    lists = ("strides", "ksize", "dilations", "explicit_paddings")
    found: Attributes = {key: list(node.attr[key].list.i) for key in lists if key in node.attr}
    if "padding" in node.attr:
        found["padding"] = node.attr["padding"].s.decode(errors="replace").lower()
    if found.get("strides") and "data_format" in node.attr:
        found["data_format"] = "channels_first" if is_channels_first(node) else "channels_last"
    inputs = [reference for reference in node.input if not reference.startswith("^")]
    if len(inputs) > 1:
        found |= _from_inputs(node.op, inputs, nodes, tensors)
    return {key: value for key, value in found.items() if value not in (None, [])}


def _from_inputs(
    op: str, inputs: list[str], nodes: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> Attributes:
    if op in ("Conv2D", "DepthwiseConv2dNative"):
        kernel = tensors.get(protos.tensor_id(inputs[1]))
        return {"kernel_size": list(kernel.example[:2]) if kernel and kernel.example else None}
    if op in ("Pad", "PadV2", "MirrorPad", "Transpose"):
        return {"perm" if op == "Transpose" else "explicit_paddings": _values(inputs[1], nodes)}
    if op == "ConcatV2":
        return {"axis": _values(inputs[-1], nodes) or [0]}
    if op in ("SpaceToBatchND", "BatchToSpaceND"):
        block, edges = _values(inputs[1], nodes), _values(inputs[-1], nodes)
        if block and edges and len(block) == 2:
            if op == "SpaceToBatchND":
                return {"block_shape": block, "before": edges[::2]}
            return {"block_shape": [1, 1], "before": [-edge for edge in edges[::2]]}
    return {}


def _values(reference: str, nodes: Mapping[str, Any]) -> list[int] | None:
    node = nodes.get(protos.node_name(reference))
    for _ in range(_MOST_VALUES):
        if node is not None and node.op == "Identity" and node.input:
            node = nodes.get(protos.node_name(node.input[0]))
    if node is None or node.op != "Const":
        return None
    try:
        tensor = node.attr["value"].tensor
        if tf.TensorShape(tensor.tensor_shape).num_elements() > _MOST_VALUES:
            return None
        return [int(value) for value in tf.make_ndarray(tensor).ravel()]
    except (ValueError, TypeError, KeyError):
        return None
