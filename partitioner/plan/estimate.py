"""Time from FLOPs and bytes alone. Every figure that comes from here is an estimate."""

from partitioner.graph.graph import Graph, Node
from partitioner.targets import Target

SHARED_MEMORY_BYTES_PER_SECOND = 10e9


def node_seconds(graph: Graph, node: Node, target: Target, batch_size: int = 1) -> float:
    """Seconds on one core: the arithmetic, and the traffic of tensors and weights."""
    calls = batch_size if graph.fixed_batch is None else 1
    moved = sum(t.nbytes for t in node.outputs) * calls + sum(w.nbytes for w in node.weights)
    return (
        target.speed.node_seconds
        + node.flops * calls / target.speed.flops_per_second
        + moved / target.speed.bytes_per_second
    )
