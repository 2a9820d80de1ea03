"""A plan moved to a model that was rebuilt from the one it was made for."""

from dataclasses import replace

from partitioner.graph.graph import Graph
from partitioner.graph.naming import keras_name
from partitioner.plan.plan import Plan
from partitioner.plan.state import with_whole_state
from partitioner.plan.validate import check_assignment


def around_state(plan: Plan, graph: Graph) -> Plan:
    """A plan from before the model had its state. A stage that has nothing left goes."""
    stage_of = with_whole_state(graph, check_assignment(graph, [s.nodes for s in plan.stages]))
    stages = (
        replace(stage, nodes=tuple(graph.columns.ids[stage_of == index]))
        for index, stage in enumerate(plan.stages)
    )
    *earlier, last = (stage for stage in stages if stage.nodes)
    return Plan((*earlier, last.sending(None))).checked(graph)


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
