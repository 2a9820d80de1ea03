"""Which nodes draw random numbers, and so give other results in each run."""

from typing import Any

from tensorflow.python.framework import op_def_registry

from partitioner.formats.tfgraph.protos import called_functions, functions_of

# These draw their pooling regions, though TensorFlow does not mark them as stateful.
_FRACTIONAL_POOLS = ("FractionalAvgPool", "FractionalMaxPool")


def random_nodes(graph_def: Any) -> set[str]:
    """The nodes that draw, themselves or in a function, branch or loop body that they call."""
    functions = functions_of(graph_def)

    def with_callees(node: Any) -> list[Any]:
        called = called_functions([node], functions)
        return [node, *(inner for function in called for inner in function.node_def)]

    return {node.name for node in graph_def.node if any(map(_draws, with_callees(node)))}


def _draws(node: Any) -> bool:
    if node.op in _FRACTIONAL_POOLS:
        is_fixed = "deterministic" in node.attr and node.attr["deterministic"].b
        is_seeded = any(key in node.attr and node.attr[key].i for key in ("seed", "seed2"))
        return not (is_fixed and is_seeded)
    definition = op_def_registry.get(node.op)
    if definition is None or not definition.is_stateful:
        return False
    # A seed in an attribute only starts a sequence. Stateless ops take theirs as an input.
    return any(attribute.name == "seed" for attribute in definition.attr)
