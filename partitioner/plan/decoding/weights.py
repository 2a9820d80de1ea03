"""How a runtime holds a language model's weights, and how much of them a step reads."""

import numpy as np

from partitioner.graph.graph import Graph, Node, Weight
from partitioner.graph.steps import multiplies
from partitioner.plan.runtimes import Runtime

# ONNX Runtime keeps a quantised block's scale and offset again as floats, beside the stored ones.
_BYTES_PER_BLOCK, _BLOCK = 10, 32
_LEAST_SHARED_BYTES = 2**16


class Weights:
    """Each array follows `Graph.operations`.

    A product gets a `packed` copy of its matrix for itself, made from `source` bytes at loading.
    Other weights stay `mapped` from the file, and those that several nodes read are `shared`.
    """

    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        nodes = graph.operations
        self.packed, self.source, self.mapped, self.stored, self.read = np.zeros((5, len(nodes)))
        self.bits = np.full(len(nodes), 32)
        readers: dict[str, dict[int, int]] = {}
        factors: dict[str, int] = {}
        for row in np.flatnonzero(graph.columns.has_weights).tolist():
            node = nodes[row]
            sizes = {weight: runtime.stored_bytes(graph, node, weight) for weight in node.weights}
            self.stored[row] = sum(sizes.values())
            if multiplies(node):
                factors |= dict.fromkeys((weight.id for weight in sizes), row)
                self._pack(row, node, sizes)
                continue
            # A lookup reads one row, and attention one of its rotary tables.
            if not any(word in node.op for word in ("Gather", "Attention", "Rotary")):
                self.read[row] = self.stored[row]
            for weight, size in sizes.items():
                readers.setdefault(weight.id, {})[row] = size
        self.shared: list[tuple[np.ndarray, int]] = []
        # A table that is tied to the head: the rows of both.
        self.tied: list[tuple[int, int]] = []
        for key, by_row in readers.items():
            row, size = next(iter(by_row.items()))
            if len(by_row) > 1 and size >= _LEAST_SHARED_BYTES:
                self.shared.append((np.array(list(by_row)), size))
            else:
                self.mapped[list(by_row)] += size
            if key in factors and size >= _LEAST_SHARED_BYTES:
                self.tied.append((row, factors[key]))

    def _pack(self, row: int, node: Node, sizes: dict[Weight, int]) -> None:
        matrix = max(sizes, key=sizes.__getitem__)
        is_stored_packed = "NBits" in node.op
        values = max(1, node.flops // 2 if is_stored_packed else matrix.count)
        if is_stored_packed:
            values = max(1, values // max(1, int(np.prod((node.outputs[0].example or ())[:-1]))))
        width = sizes[matrix] / values
        self.source[row] = sizes[matrix]
        if width < 2:
            self.bits[row] = 4 if width < 1 else 8
            self.packed[row] = self.stored[row] + _BYTES_PER_BLOCK * values / _BLOCK
        else:  # the processor has no products in 16 bits
            self.packed[row] = self.stored[row] * max(1, 4 / width)
        self.read[row] = max(self.stored[row], values * self.bits[row] / 8)
