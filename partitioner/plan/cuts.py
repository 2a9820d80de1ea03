"""Stages from a list of nodes to cut after."""

from collections.abc import Sequence

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.graph.order import ancestors_first
from partitioner.plan.validate import blockers_first
from partitioner.spec import listed


def groups_from_cuts(graph: Graph, cuts: Sequence[str | Sequence[str]]) -> list[list[str]]:
    """A cut is one node, or several where a stage ends in more than one branch."""
    marked = {marker.name: marker.source for marker in graph.markers}
    placed = {node.id for node in graph.nodes if node.is_input}
    groups = []
    with blockers_first(graph):
        for names in map(listed, listed(cuts)):
            nodes, cut = [_last_of(graph, marked.get(name, name)) for name in names], names[-1]
            if all(graph.by_id[node].is_input for node in nodes):
                raise _impossible(cut, "it is a model input, so the stage would compute nothing")
            if placed.issuperset(nodes):
                remedy = "give cuts in order, from input to output"
                raise _impossible(cut, f"an earlier cut already includes it; {remedy}")
            group = ancestors_first(nodes, lambda key: graph.parents(graph.by_id[key]), placed)
            placed.update(group)
            groups.append(group)
            if len(placed) == len(graph.nodes):
                raise _impossible(cut, "no node would be left for the next stage")
    return [*groups, [node.id for node in graph.nodes if node.id not in placed]]


def _last_of(graph: Graph, name: str) -> str:
    """A PyTorch module's name stands for its last node."""
    if graph.aliases and name not in graph.by_id:
        inside = [node.id for node in graph.nodes if node.id.startswith(f"{name}.")]
        name = inside[-1] if inside else name
    return graph.node(name).id


def _impossible(cut: str, reason: str) -> StagecutError:
    return StagecutError(
        "invalid_plan",
        f"The model cannot be cut after '{cut}': {reason}. Choose another node.",
        {"nodes": [cut]},
    )
