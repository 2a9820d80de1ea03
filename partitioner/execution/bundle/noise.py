"""Verifying a model that draws random numbers.

No two runs of it agree. So each stage that draws some gets a twin without its random nodes, which
is fed what they gave in the unsplit run. The twins are compared, and the stages are shipped.
"""

from collections.abc import Sequence
from dataclasses import replace

from partitioner.graph.graph import Graph, Node
from partitioner.plan.wiring import WiredStage


def random_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.operations if node.attrs.get("random")]


def drawn_tensors(graph: Graph) -> list[str]:
    return [tensor.id for node in random_nodes(graph) for tensor in node.outputs]


def noisy_tensors(graph: Graph) -> set[str]:
    """Those that are drawn, and all that are computed from them."""
    noisy = set(drawn_tensors(graph))
    for node in graph.operations:
        if not noisy.isdisjoint(node.reads):
            noisy.update(tensor.id for tensor in node.outputs)
    return noisy


def without_noise(graph: Graph, stages: Sequence[WiredStage]) -> list[WiredStage]:
    """The stages to compare. One that only draws numbers has no twin."""
    twins = (_twin(graph, stage) for stage in stages)
    return [twin for twin in twins if twin.outputs]


def _twin(graph: Graph, stage: WiredStage) -> WiredStage:
    nodes = [graph.by_id[key] for key in stage.nodes if not graph.by_id[key].is_input]
    drawing = [node for node in nodes if node.attrs.get("random")]
    if not drawing:
        return stage
    kept = [node for node in nodes if not node.attrs.get("random")]
    written = {tensor.id for node in kept for tensor in node.outputs}
    inputs = (key for node in kept for key in node.reads if key not in written)
    # What a random node reads is compared too, as nothing after it depends on that any more.
    outputs = (*stage.outputs, *(key for node in drawing for key in node.reads))
    return replace(
        stage,
        nodes=tuple(node.id for node in kept),
        inputs=tuple(dict.fromkeys(inputs)),
        outputs=tuple(key for key in dict.fromkeys(outputs) if key in written),
    )
