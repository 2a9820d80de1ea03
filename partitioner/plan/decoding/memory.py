"""The most memory that a stage's process takes, above an idle one that has imported its runtime."""

from dataclasses import dataclass

import numpy as np

from partitioner import limits
from partitioner.graph.caching import updates_in_place
from partitioner.graph.columns import Floats
from partitioner.graph.graph import Graph
from partitioner.graph.steps import StepSize
from partitioner.plan.decoding.parts import Parts
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.decoding.weights import Weights

# The runtime's code as it comes into use, and its records of the graph.
_SESSION_BYTES, _NODE_BYTES = 12e6, 12e3
# An arena also holds kernels' scratch space and gaps, and grows by doubling.
_ARENA_SLACK = 3


@dataclass(frozen=True)
class Footprint:
    """Tables, for all runs of parts."""

    weights: Floats
    caches: Floats
    # With the caches.
    tensors: Floats
    total: Floats


class Memory:
    """Of the runs of `parts` on one runtime."""

    def __init__(self, graph: Graph, parts: Parts, weights: Weights) -> None:
        self._graph, self._parts, self._in_place = graph, parts, updates_in_place(graph)
        mapped = parts.sums(weights.mapped)
        for rows, size in weights.shared:
            mapped += size * parts.hold_any(rows)
        for table, head in weights.tied:
            # In one stage with the head, a table has the head's precision.
            both = parts.hold_any(np.array([table])) & parts.hold_any(np.array([head]))
            mapped += both * (weights.stored[head] - weights.stored[table])
        self._weights = parts.sums(weights.packed) + mapped
        # While a matrix is packed it is held twice. Tables have not been read by then.
        self._loading = parts.largest(weights.source) - mapped
        if 4 * graph.params <= limits.SMALL_MODEL_BYTES:  # the stage's own file holds them all
            self._loading = parts.sums(weights.source)
        self._session = _SESSION_BYTES + parts.sums(np.full(len(weights.read), _NODE_BYTES))

    def at(self, usage: Usage) -> Footprint:
        steps, parts = self._graph.steps, self._parts
        chunk, full = usage.largest_chunk(self._graph), StepSize(usage.streams, 1, usage.context)
        caches = parts.sums(steps.caches @ full.factors)
        if not self._in_place:
            # A step makes new caches beside the old. A batch is gathered first, and parted after.
            caches *= 2 if usage.streams == 1 else 3
        live = np.maximum(steps.live @ chunk.factors, steps.live @ full.factors)
        crossing = steps.crossing(parts.part_of, steps.passed @ chunk.factors)
        running = caches + _ARENA_SLACK * parts.largest(live) + parts.at_ends(crossing)
        total = self._session + self._weights + np.maximum(running, self._loading)
        return Footprint(self._weights, caches, running, total)
