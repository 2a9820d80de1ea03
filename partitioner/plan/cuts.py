"""Stages from a list of nodes or blocks to cut after."""

from collections.abc import Sequence

from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.graph.order import ancestors_first
from partitioner.plan.validate import blockers_first
from partitioner.spec import listed
from partitioner.wording import suggest


def groups_from_cuts(graph: Graph, cuts: Sequence[str | Sequence[str]]) -> list[list[str]]:
    """A cut is one node or block, or several where a stage ends in more than one branch."""
    marked = {marker.name: marker.source for marker in graph.markers}
    placed = {node.id for node in graph.nodes if node.is_input}
    groups = []
    with blockers_first(graph):
        for names in map(listed, listed(cuts)):
            nodes = [node for name in names for node in _meant(graph, marked.get(name, name))]
            cut = names[-1]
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


def _meant(graph: Graph, name: str) -> list[str]:
    """A node, or all that comes before a block's end."""
    if name in graph.by_id or name in graph.aliases:
        return [graph.node(name).id]
    if (end := graph.outline.end_of(name)) is not None:
        return graph.outline.nodes_before(end)
    # A PyTorch container, such as `layers`, is no scope, and stands for its last node.
    if graph.aliases and (inside := [key for key in graph.by_id if key.startswith(f"{name}.")]):
        return inside[-1:]
    known = dict.fromkeys([*(block.name for block in graph.outline.blocks), *graph.by_id])
    raise StagecutError(
        "unknown_node",
        f"The model has no node or block '{name}'.{suggest(name, known)} "
        "Inspect the model to list them.",
    )


def _impossible(cut: str, reason: str) -> StagecutError:
    return StagecutError(
        "invalid_plan",
        f"The model cannot be cut after '{cut}': {reason}. Choose another block or node.",
        {"nodes": [cut]},
    )
