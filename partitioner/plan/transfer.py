"""A plan moved to a model that was rebuilt from the one it was made for."""

from dataclasses import replace

from partitioner.graph.graph import Graph
from partitioner.graph.naming import keras_name
from partitioner.plan.plan import Plan


def carry_over(plan: Plan, graph: Graph) -> Plan:
    """Nodes keep their stage by name. A node that is new joins the latest of its parents."""
    earlier = {node: index for index, stage in enumerate(plan.stages) for node in stage.nodes}
    renamed = {keras_name(node): index for node, index in reversed(earlier.items())}
    earlier = renamed | earlier
    stage_of: dict[str, int] = {}
    for node in graph.operations:
        parents = (stage_of.get(parent, 0) for parent in graph.parents(node))
        stage_of[node.id] = max([earlier.get(node.id, 0), *parents])
    stages = (
        replace(stage, nodes=tuple(node for node in stage_of if stage_of[node] == index))
        for index, stage in enumerate(plan.stages)
    )
    return Plan(tuple(stage for stage in stages if stage.nodes)).checked(graph)
