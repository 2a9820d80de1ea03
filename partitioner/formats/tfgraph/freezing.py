"""A graph with its variables made constants and its function calls inlined."""

from typing import Any

import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from partitioner.formats.tfgraph import protos
from partitioner.formats.tfgraph.vetting import OLD_VARIABLES
from partitioner.graph.graph import Port
from partitioner.graph.naming import NamePool

_CHECKS = ("Assert", "CheckNumerics", "CheckNumericsV2", "If", "StatelessIf")


def freeze(
    graph_def: Any, values: dict[str, NDArray[Any]], inputs: list[Port], outputs: list[Port]
) -> tuple[Any, list[Port], list[Port]]:
    by_name = {node.name: node for node in graph_def.node}
    for node in graph_def.node:
        if node.op in OLD_VARIABLES:
            node.CopyFrom(protos.constant(node.name, values.pop(node.name)))
    variables = {name: tf.Variable(value) for name, value in values.items()}
    specs = [
        tf.TensorSpec(protos.declared_shape(node, graph_def), node.attr["dtype"].type)
        for node in (by_name[protos.node_name(port.tensor)] for port in inputs)
    ]

    def compute(*fed: Any) -> Any:
        mapped = {name: variable.handle for name, variable in variables.items()}
        mapped = {name: tf.compat.v1.get_default_graph().capture(h) for name, h in mapped.items()}
        mapped.update(zip((port.tensor for port in inputs), fed, strict=True))
        wanted = [protos.output_name(port.tensor) for port in outputs]
        return tf.graph_util.import_graph_def(graph_def, mapped, wanted, name="")

    function = tf.compat.v1.wrap_function(compute, specs)
    function.graph.variables = list(variables.values())
    frozen = convert_variables_to_constants_v2(
        function, lower_control_flow=False, aggressive_inlining=True
    )
    result = frozen.graph.as_graph_def()
    renamed = _tidy(result)

    def ports(declared: list[Port], tensors: list[Any]) -> list[Port]:
        pairs = zip(declared, tensors, strict=True)
        return [Port(port.name, renamed(protos.tensor_id(t.name))) for port, t in pairs]

    inputs, outputs = ports(inputs, frozen.inputs), ports(outputs, frozen.outputs)
    return protos.prune(result, [port.tensor for port in (*inputs, *outputs)]), inputs, outputs


def _tidy(graph_def: Any) -> Any:
    """Remove what inlining leaves behind. Returns the function that renames a reference."""
    by_name = {node.name: node for node in graph_def.node}
    names = NamePool()
    short = {name: names.take(_without_call_scopes(name)) for name in by_name}

    def data_source(reference: str) -> str:
        node = by_name[protos.node_name(reference)]
        while node.op == "Identity" and node.name.startswith("Func/"):
            reference = node.input[0]
            node = by_name[protos.node_name(reference)]
        return reference

    def real_controls(references: list[str]) -> list[str]:
        """Gathering no-ops only ordered variable reads; checks behind them must still run."""
        kept = [ref for ref in references if by_name[ref[1:]].op != "NoOp"]
        pending, seen = [ref for ref in references if ref not in kept], set(references)
        while pending:
            for reference in by_name[pending.pop()[1:]].input:
                op = by_name[protos.node_name(reference)].op
                if reference not in seen and (op == "NoOp" or op in _CHECKS):
                    seen.add(reference)
                    (pending if op == "NoOp" else kept).append(reference)
        return kept

    def renamed(reference: str) -> str:
        name = protos.node_name(reference)
        return reference.replace(name, short[name], 1)

    rewired = {
        node.name: [data_source(ref) for ref in node.input if not ref.startswith("^")]
        + real_controls([ref for ref in node.input if ref.startswith("^")])
        for node in graph_def.node
    }
    for node in graph_def.node:
        node.input[:] = map(renamed, rewired[node.name])
        node.name = short[node.name]
    return renamed


def _without_call_scopes(name: str) -> str:
    *scopes, last = name.split("/")
    return "/".join([*(scope for scope in scopes if "PartitionedCall" not in scope), last])
