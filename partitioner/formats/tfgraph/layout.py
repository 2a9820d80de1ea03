"""Channels-first ops, rewritten as channels-last between transposes.

Most CPU kernels, and LiteRT, know only channels-last.
"""

import copy
from typing import Any

import numpy as np
import tensorflow as tf

from partitioner.formats.tfgraph import protos
from partitioner.graph.windows import TO_CHANNELS_FIRST, TO_CHANNELS_LAST

# For each op, the input that holds the image.
_IMAGE_INPUT = {
    **dict.fromkeys(("Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"), 0),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), 0),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), 0),
    "Conv2DBackpropInput": 2,
}


def is_channels_first(node: Any) -> bool:
    return "data_format" in node.attr and node.attr["data_format"].s == b"NCHW"


def channels_first_nodes(graph_def: Any) -> list[str]:
    return [n.name for n in graph_def.node if n.op in _IMAGE_INPUT and is_channels_first(n)]


def with_channels_last(origin: Any, names: list[str]) -> Any:
    """A copy of the graph in which the named ops are rewritten."""
    graph_def = copy.deepcopy(origin)
    # The name passes to the last transpose, so readers of a first output need no change.
    moved = {name: f"{name}/channels_last" for name in names}
    for node in graph_def.node:
        for index, reference in enumerate(node.input):
            name, _, output = reference.partition(":")
            if name in moved and output not in ("", "0"):
                node.input[index] = f"{moved[name]}:{output}"
    for node in [node for node in graph_def.node if node.name in moved]:
        graph_def.node.extend(_wrap(node, moved[node.name]))
    return graph_def


def _wrap(node: Any, inner_name: str) -> list[Any]:
    name, image = node.name, _IMAGE_INPUT[node.op]
    dtype = node.attr["T"].type
    added = _transpose(f"{name}/to_channels_last", node.input[image], TO_CHANNELS_LAST, dtype)
    node.input[image] = added[-1].name
    if node.op == "Conv2DBackpropInput":
        sizes = tf.compat.v1.NodeDef(
            name=f"{name}/sizes", op="DataFormatVecPermute", input=[node.input[0]]
        )
        sizes.attr["src_format"].s, sizes.attr["dst_format"].s = b"NCHW", b"NHWC"
        sizes.attr["T"].type = tf.int32.as_datatype_enum
        node.input[0] = sizes.name
        added.append(sizes)
    for key in ("strides", "ksize", "dilations", "explicit_paddings"):
        if key in node.attr and (values := list(node.attr[key].list.i)):
            by_axis = np.reshape(values, (4, -1))
            node.attr[key].list.i[:] = by_axis[TO_CHANNELS_LAST].ravel().tolist()
    node.attr["data_format"].s = b"NHWC"
    node.name = inner_name
    return [*added, *_transpose(name, inner_name, TO_CHANNELS_FIRST, dtype)]


def _transpose(name: str, source: str, order: list[int], dtype: int) -> list[Any]:
    permutation = protos.constant(f"{name}/order", np.array(order, "int32"))
    node = tf.compat.v1.NodeDef(name=name, op="Transpose", input=[source, permutation.name])
    node.attr["T"].type = dtype
    node.attr["Tperm"].type = tf.int32.as_datatype_enum
    return [permutation, node]
