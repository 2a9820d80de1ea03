"""Finds the loop or branch that leaves little of a model to cut."""

from partitioner.graph.graph import Graph, Node

_CONTROL_FLOW = ("if", "while", "case", "statelessif", "statelesswhile", "statelesscase")
_NEARLY_ALL = 0.8


def indivisible_note(graph: Graph) -> str | None:
    composite = [node for node in graph.operations if _is_composite(node)]
    if not composite:
        return None
    weights = sum({w.id: w.nbytes for node in graph.nodes for w in node.weights}.values())
    if weights:
        largest = max(composite, key=lambda node: node.weight_bytes)
        share, counted = largest.weight_bytes / weights, "weights"
    else:
        largest = max(composite, key=_operators)
        share, counted = _operators(largest) / sum(map(_operators, graph.operations)), "operators"
    if share < _NEARLY_ALL:
        return None
    return (
        f"The {largest.op} node '{largest.id}' holds {share:.0%} of the model's {counted}, and no "
        "split can enter a loop, branch or function. One stage will have nearly all of the model. "
        "To share it out, export the branch that you use on its own, or with its loops unrolled."
    )


def _operators(node: Node) -> int:
    return int(node.attrs.get("operators", 1))


def _is_composite(node: Node) -> bool:
    return _operators(node) > 1 or node.op.lower() in _CONTROL_FLOW
