"""Where a model's head begins."""

from partitioner.graph.graph import Graph


def head_base(graph: Graph) -> str | None:
    """The node before the first output's last weights, and before any dropout that leads there."""
    node, is_past_weights = graph.producers[graph.outputs[0].tensor], False
    while node.reads:
        if is_past_weights and "Dropout" not in node.op:
            return node.id
        is_past_weights |= bool(node.weights)
        node = graph.producers[node.reads[0]]
    return None
