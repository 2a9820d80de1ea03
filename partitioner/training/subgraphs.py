"""A part of a traced TensorFlow graph, as a function of its own.

TensorFlow's `prune` also copies what precedes the tensors that are fed, and fails on an op of which
only some outputs are.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import tensorflow as tf

# Takes and gives a flat list of tensors.
Function = Callable[..., list[Any]]


def needed_for(last: Iterable[Any], done: Collection[Any]) -> list[Any]:
    """The ops that `last` depend on, short of those that are `done`. Constants are never done."""
    found: dict[Any, None] = {}
    pending = list(last)
    while pending:
        op = pending.pop()
        if op not in found and (op not in done or op.type == "Const"):
            found[op] = None
            if op not in done:
                pending += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return list(found)


def inputs_of(graph: Any, ops: Collection[Any], results: Sequence[Any]) -> list[Any]:
    """The tensors that these ops and results take from other ops, besides the variables."""
    at_hand = {*ops, *(tensor.op for tensor in graph.internal_captures)}
    read = {t.name: t for t in (*results, *(t for op in ops for t in op.inputs))}
    return [tensor for tensor in read.values() if tensor.op not in at_hand]


def as_function(
    graph: Any,
    inputs: Sequence[Any],
    results: Sequence[Any],
    effects: Sequence[Any],
    done: set[Any],
) -> Function:
    """It computes `results` and runs `effects`. What it reads of the `done` ops is in `inputs`."""
    if not results and not effects:
        return lambda *_: []
    fed = [*inputs, *graph.internal_captures]
    names = {tensor.name: f"fed/{number}:0" for number, tensor in enumerate(fed)}
    ops = needed_for([*(t.op for t in results), *effects], done | {tensor.op for tensor in fed})
    part, copied = graph.as_graph_def(), set(ops)
    del part.node[:]
    for number, tensor in enumerate(fed):
        node = part.node.add(name=f"fed/{number}", op="Placeholder")
        node.attr["dtype"].type = tensor.dtype.as_datatype_enum
    for op in ops:
        node = part.node.add()
        node.CopyFrom(op.node_def)
        node.attr.pop("_class", None)  # which may name an op that is left out
        node.input[:] = [names.get(tensor.name, tensor.name) for tensor in op.inputs]
        node.input.extend(f"^{other.name}" for other in op.control_inputs if other in copied)
    wanted = [*(names.get(t.name, t.name) for t in results), *(op.name for op in effects)]

    def run(*given: Any) -> list[Any]:
        own = tf.compat.v1.get_default_graph()
        values = [*given, *map(own.capture, graph.external_captures)]
        feeds = {f"fed/{number}:0": value for number, value in enumerate(values)}
        found = tf.graph_util.import_graph_def(part, feeds, wanted, name="")
        own.control_outputs.extend(found[len(results) :])
        return list(found[: len(results)])

    function: Function = tf.compat.v1.wrap_function(
        run, [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in inputs]
    )
    return function
