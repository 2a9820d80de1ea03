"""The weights and FLOPs of ops."""

import math
from typing import Any

import tensorflow as tf

from partitioner.formats.operators import Operator, Shapes, plain_flops, product_flops
from partitioner.graph.graph import Weight


def holds_values(node: Any) -> bool:
    """Integer constants are sizes and axes, unless they are quantised weights."""
    sizes = (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum)
    return node.op == "Const" and "dtype" in node.attr and node.attr["dtype"].type not in sizes


def weight(node: Any) -> Weight:
    tensor = node.attr["value"].tensor
    count = math.prod(max(dim.size, 0) for dim in tensor.tensor_shape.dim)
    return Weight(node.name, count, len(tensor.tensor_content) or count * 4)


def flops(operator: Operator, shapes: Shapes) -> int:
    first, second, third, output = operator.sizes(shapes)
    attrs = operator.native.attr
    if operator.op in ("Conv2D", "Conv3D"):
        return product_flops(output, second and second[:-1])
    if operator.op == "DepthwiseConv2dNative":
        return product_flops(output, second and second[:2])
    if operator.op == "Conv2DBackpropInput":
        return product_flops(third, second and second[:-1])
    if "MatMul" in operator.op and first and len(first) > 1:
        flipped = any(key in attrs and attrs[key].b for key in ("transpose_a", "adj_x"))
        return product_flops(output, [first[-2 if flipped else -1]])
    return plain_flops(operator, shapes)
