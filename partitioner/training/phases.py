"""A forward and a backward pass, traced as one graph and cut into functions that run apart.

A tape that is kept between the passes costs milliseconds of Python for each micro-batch, and gives
all gradients at once. Here a weight's gradient is added to its sum as soon as it is computed, and
may be put off until the earlier stages have theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.auto_control_deps import AutomaticControlDependencies

from partitioner.training.subgraphs import Function, as_function, inputs_of, needed_for

# Takes the gradients that come from later stages, and gives those for earlier ones.
Backward = Callable[[list[Any]], list[Any]]
# Gives its results, the tensors whose gradients will come, and its backward pass.
Forward = Callable[[Any], tuple[Any, list[Any], Backward]]

_SUMMING_OPS = ("AssignAddVariableOp", "ResourceScatterAdd")


class _Graph:
    """For batches like the example, whose tensors have these specs."""

    def __init__(self, forward: Forward, example: Any, specs: list[Any]) -> None:
        def both(*inputs: Any) -> None:
            graph, given = tf.compat.v1.get_default_graph(), iter(inputs)
            batch = tf.nest.map_structure(lambda x: None if x is None else next(given), example)
            # As in tf.function: seeds, batch statistics and metrics change, and in order.
            with AutomaticControlDependencies() as effects:
                self.results, awaited, backward = forward(batch)
            self._inputs, self._effects = inputs, list(effects.ops_which_must_run)
            early = graph.get_operations()
            self._incoming = [tf.identity(tensor) for tensor in awaited]  # stand-ins, to be fed
            self._upstream = backward(self._incoming)
            late = graph.get_operations()[len(early) :]
            self._sums = [op for op in late if op.type in _SUMMING_OPS]
            # Only now, since a loop's gradient adds inputs to the forward loop.
            self._done = {*needed_for(early, ()), *(tensor.op for tensor in self._incoming)}

        self.specs, self._whole = specs, tf.compat.v1.wrap_function(both, specs)
        self._graph, fed = self._whole.graph, {tensor.op for tensor in self._incoming}
        ops = needed_for([*(tensor.op for tensor in self._upstream), *self._sums], self._done)
        kept = [t for t in inputs_of(self._graph, ops, self._upstream) if t.op not in fed]
        self._at_backward, results = [*kept, *self._incoming], tf.nest.flatten(self.results)
        self.forward = as_function(
            self._graph, self._inputs, [*results, *kept], self._effects, set()
        )

    @cached_property
    def backward(self) -> Function:
        return as_function(self._graph, self._at_backward, self._upstream, self._sums, self._done)

    @cached_property
    def backward_in_two(self) -> tuple[Function, Function, int]:
        """For the inputs' gradients, and then for the weights'. The first gives so many gradients,
        and then what the second takes."""
        graph, upstream = self._graph, self._upstream
        done = {*self._done, *needed_for([tensor.op for tensor in upstream], self._done)}
        kept = inputs_of(graph, needed_for(self._sums, done), [])
        for_inputs = as_function(graph, self._at_backward, [*upstream, *kept], [], self._done)
        return for_inputs, as_function(graph, kept, [], self._sums, done), len(upstream)


@dataclass
class Activations:
    """What a forward pass has kept."""

    graph: _Graph
    tensors: list[Any]

    def backward(self, incoming: list[Any]) -> list[Any]:
        return self.graph.backward(*self.tensors, *incoming)

    def backward_to_inputs(self, incoming: list[Any]) -> list[Any]:
        """`backward_to_weights` must follow."""
        for_inputs, _, count = self.graph.backward_in_two
        found = for_inputs(*self.tensors, *incoming)
        self.tensors = found[count:]
        return found[:count]

    def backward_to_weights(self) -> None:
        _, for_weights, _ = self.graph.backward_in_two
        for_weights(*self.tensors)


class Phases:
    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self._graphs: list[_Graph] = []

    def forward(self, batch: Any) -> tuple[Any, Activations]:
        tensors = [leaf for leaf in tf.nest.flatten(batch) if leaf is not None]
        graph = self._graph_for(batch, tensors)
        found, count = graph.forward(*tensors), len(tf.nest.flatten(graph.results))
        results = tf.nest.pack_sequence_as(graph.results, found[:count])
        return results, Activations(graph, found[count:])

    def _graph_for(self, batch: Any, tensors: list[Any]) -> _Graph:
        for graph in self._graphs:
            pairs = zip(graph.specs, tensors, strict=True)
            if all(spec.shape.is_compatible_with(tensor.shape) for spec, tensor in pairs):
                return graph
        specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]
        if self._graphs:  # a size that has varied is left open, so that few graphs serve all
            pairs = zip(specs, self._graphs[-1].specs, strict=True)
            specs = [new.most_specific_common_supertype([old]) for new, old in pairs]
        self._graphs.append(_Graph(self._forward, batch, specs))
        return self._graphs[-1]
