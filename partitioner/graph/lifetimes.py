"""Which tensors are alive while each node runs."""

from typing import TYPE_CHECKING

import numpy as np

from partitioner.graph.columns import Floats, Rows

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph, Node

# As `plain_op` gives them. Converters fold these into a neighbour, or they write over an input.
_IN_PLACE = {
    *("batchnormalization", "fusedbatchnorm", "fusedbatchnormv3", "biasadd", "activation"),
    *("relu", "relu6", "leakyrelu", "clip", "sigmoid", "logistic", "tanh", "hardswish"),
    *("reshape", "flatten", "squeeze", "unsqueeze", "expanddims", "identity"),
    *("dropout", "spatialdropout1d", "spatialdropout2d", "spatialdropout3d"),
    *("zeropadding1d", "zeropadding2d", "zeropadding3d"),
}
_FED = -1


def plain_op(node: "Node") -> str:
    """Without the spelling of its format: CONV_2D and Conv2D are both conv2d."""
    return node.op.lower().removeprefix("tf.").replace("_", "")


class Lifetimes:
    """Nodes run in the order of `Graph.operations`, and sizes are for one sample."""

    def __init__(self, graph: "Graph") -> None:
        nodes = graph.operations
        self.number = number = {key: n for n, key in enumerate(graph.tensors)}
        tensors = graph.tensors.values()
        self.sizes: Floats = np.array([tensor.nbytes for tensor in tensors], float)
        self._is_float = np.array([tensor.dtype == "float32" for tensor in tensors], bool)
        self._is_result = np.array([key in graph.output_tensors for key in number], bool)
        self._maker = np.full(len(number), _FED)
        # For each node, the tensor that it may write over.
        self._overwritten = np.full(len(nodes), _FED)
        for row, node in enumerate(nodes):
            self._maker[[number[tensor.id] for tensor in node.outputs]] = row
            if node.reads and node.outputs and plain_op(node) in _IN_PLACE:
                self._overwritten[row] = number[node.reads[0]]
        reads = [(number[key], row) for row, node in enumerate(nodes) for key in node.reads]
        self._read, self._reader = np.array(reads, int).reshape(-1, 2).T
        self._in_whole: dict[float, Floats] = {}

    def sized(self, width: float) -> Floats:
        """Where a float32 value takes that share of its size."""
        return self.sizes * np.where(self._is_float, width, 1)

    def in_whole(self, width: float) -> Floats:
        """What is alive in the uncut model."""
        if width not in self._in_whole:
            self._in_whole[width] = self.alive(np.arange(len(self._overwritten)), self.sized(width))
        return self._in_whole[width]

    def alive(self, rows: Rows, sizes: Floats | None = None) -> Floats:
        """For each of a stage's nodes, in the model's order: the bytes that the stage then holds.

        Its inputs are there from its start, and its outputs stay until its end.
        """
        sizes, count = self.sizes if sizes is None else sizes, len(rows)
        # The last place stands for whoever feeds the model.
        place = np.full(len(self._overwritten) + 1, -1)
        place[(rows := np.sort(rows))] = np.arange(count)
        made, read_at = place[self._maker], place[self._reader]
        last = made.copy()
        np.maximum.at(last, self._read, read_at)
        leaves = self._is_result.copy()
        leaves[self._read[read_at < 0]] = True
        last[leaves & (made >= 0)] = count
        held = last >= 0
        changes = np.bincount(np.maximum(made[held], 0), sizes[held], count + 2)
        changes -= np.bincount(last[held] + 1, sizes[held], count + 2)
        spare = self._overwritten[rows]
        is_reused = (spare != _FED) & (last[spare] == np.arange(count))
        alive: Floats = np.cumsum(changes)[:count] - is_reused * sizes[spare]
        return alive
