"""What a node is made of once it runs: a Keras layer may be many operators, with tensors of their
own."""

from typing import TYPE_CHECKING

import numpy as np

from partitioner.graph.columns import Floats
from partitioner.graph.lifetimes import plain_op

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph, Node

# Ops go by `plain_op`.
_ATTENTION = ("multiheadattention", "groupqueryattention")
_RECURRENT = ("lstm", "gru", "simplernn", "rnn", "bidirectional")
_NORMALISING = ("layernormalization", "groupnormalization")
_LOOKUPS = ("embedding", "gather", "gatherv2", "resourcegather", "embeddinglookup")
_PRODUCTS = ("dense", "einsumdense", "matmul", "gemm", "fullyconnected", "batchmatmul")
_RESHAPING = ("flatten", "reshape")
_WRITTEN_OUT = ("gelu", "swish", "silu", "mish")
# A plain Keras layer is traced to two or three operators, and these to so many times more.
_SIZES = {
    **dict.fromkeys(_ATTENTION, 6),
    **dict.fromkeys(_RECURRENT, 20),
    **dict.fromkeys(_NORMALISING, 3),
}
_OPERATOR_SIZE = 0.4
_USUAL_HEAD_WIDTH = 32


class Insides:
    """Each array follows `Graph.operations`, and tensors are for one sample."""

    def __init__(self, graph: "Graph") -> None:
        nodes, is_layered = graph.operations, graph.traits.trains
        ops = [plain_op(node) for node in nodes]
        self.kinds = np.unique(ops, return_inverse=True)[1]
        self.is_lookup = np.isin(ops, _LOOKUPS)
        self.loops = np.isin(ops, _RECURRENT) & is_layered
        self.reshapes = np.isin(ops, _RESHAPING) & is_layered
        self.convolves = np.array(["conv" in op for op in ops], bool)
        self.multiplies = self.convolves | np.isin(ops, (*_PRODUCTS, *_ATTENTION))
        self.largest_weight: Floats = np.array(
            [max((weight.nbytes for weight in node.weights), default=0) for node in nodes], float
        )
        # In plain layers.
        self.size: Floats = np.full(len(nodes), _OPERATOR_SIZE)
        self.scratch_bytes: Floats = np.zeros(len(nodes))
        if is_layered:
            self.size[:] = [_SIZES.get(op, 1) for op in ops]
            self.scratch_bytes[:] = [
                _scratch(graph, *pair) for pair in zip(nodes, ops, strict=True)
            ]


def _scratch(graph: "Graph", node: "Node", op: str) -> float:
    if not (node.reads and node.outputs):
        return 0
    given, made = graph.tensors[node.reads[0]], node.outputs[0]
    *_, steps, _ = 1, 1, *(given.example or ())
    *_, width = 1, *(made.example or ())
    if op in _ATTENTION:
        # Queries, keys, values and their mix, and each head's scores before and after the softmax.
        return made.nbytes * (4 + 2 * steps / _USUAL_HEAD_WIDTH)
    if op in _RECURRENT:  # four gates in float32
        return 16 * steps * width
    if op in _NORMALISING or node.attrs.get("activation") in _WRITTEN_OUT:
        return 2 * made.nbytes
    return given.nbytes if op.startswith("separableconv") else 0
