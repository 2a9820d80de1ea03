"""The rules that make an assignment of nodes to stages a pipeline."""

from collections.abc import Sequence

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.wording import name_some


def check_stage_count(count: int) -> None:
    if not 1 <= count <= limits.MAX_STAGES:
        raise StagecutError(
            "invalid_plan", f"A plan has from 1 to {limits.MAX_STAGES} stages, not {count}."
        )


def check_assignment(graph: Graph, groups: Sequence[Sequence[str]]) -> dict[str, int]:
    """The stage of each operation. Inputs belong to no stage, wherever they are listed."""
    check_stage_count(len(groups))
    stage_of: dict[str, int] = {}
    for index, group in enumerate(groups):
        operations = [node for node in group if not graph.node(node).is_input]
        if not operations:
            raise StagecutError(
                "invalid_plan",
                f"Stage {index + 1} computes nothing. Give it a node that is not a model input, "
                "or remove it.",
            )
        for node_id in operations:
            if stage_of.setdefault(node_id, index) != index:
                raise StagecutError(
                    "invalid_plan",
                    f"Node '{node_id}' is in stages {stage_of[node_id] + 1} and {index + 1}. "
                    "Keep it in one.",
                    {"nodes": [node_id]},
                )
    missing = [node.id for node in graph.operations if node.id not in stage_of]
    if missing:
        raise StagecutError(
            "invalid_plan",
            f"No stage holds {name_some(missing)}. Put every node in a stage.",
            {"nodes": missing},
        )
    for parent, child in graph.edges:
        if stage_of[parent] > stage_of[child]:
            raise StagecutError(
                "backward_edge",
                f"'{child}' in stage {stage_of[child] + 1} reads '{parent}' from the later stage "
                f"{stage_of[parent] + 1}. Data only flows forward: move '{parent}' earlier or "
                f"'{child}' later.",
                {"edge": [parent, child]},
            )
    return stage_of


def place_inputs(graph: Graph, stage_of: dict[str, int], count: int) -> list[list[str]]:
    """Each stage's nodes in graph order, with an input shown in the first stage that reads it."""
    groups: list[list[str]] = [[] for _ in range(count)]
    for node in graph.nodes:
        if node.is_input:
            readers = (r for tensor in node.outputs for r in graph.consumers[tensor.id])
            index = min((stage_of[reader.id] for reader in readers), default=0)
        else:
            index = stage_of[node.id]
        groups[index].append(node.id)
    return groups
