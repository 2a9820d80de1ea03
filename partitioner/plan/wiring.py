"""What enters and leaves each stage. It is derived from a plan, never typed in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partitioner import targets
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from partitioner.targets.availability import why_unavailable
from partitioner.targets.custom import CustomTarget
from partitioner.wording import name_some


@dataclass(frozen=True)
class WiredStage:
    index: int
    target: str
    nodes: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    custom: CustomTarget | None = None
    # The outputs that travel as float16.
    halved: tuple[str, ...] = ()

    @property
    def placement(self) -> CustomTarget:
        return self.custom or CustomTarget(self.target, self.target)


@dataclass(frozen=True)
class Link:
    """Tensors that travel together. An end of None is whoever calls the pipeline."""

    source: int | None
    sink: int | None
    tensors: tuple[str, ...]


def wire(graph: Graph, plan: Plan) -> list[WiredStage]:
    plan = plan.checked(graph)
    results = {port.tensor for port in graph.outputs}
    stage_of = {key: index for index, stage in enumerate(plan.stages) for key in stage.nodes}
    columns = graph.columns
    stages = np.fromiter(map(stage_of.__getitem__, columns.ids), int, len(columns.ids))
    # Only nodes at a cut edge or at the model's ends need a closer look.
    model_inputs = (graph.by_id[key] for key in columns.all_ids[columns.is_input])
    fed = (tensor.id for node in model_inputs for tensor in node.outputs)
    ends = [reader.id for key in fed for reader in graph.consumers[key]]
    ends += [graph.producers[key].id for key in results]
    sources, sinks = stages[columns.edges.T]
    rows = np.union1d(columns.rows(ends), columns.edges[sources != sinks])
    wired = []
    for index, stage in enumerate(plan.stages):
        nodes = [graph.operations[row] for row in rows[stages[rows] == index]]
        inputs = (
            key
            for node in nodes
            for key in node.reads
            if graph.producers[key].is_input or stage_of[graph.producers[key].id] != index
        )
        leaving = tuple(
            tensor.id
            for node in nodes
            for tensor in node.outputs
            if tensor.id in results
            or any(stage_of[reader.id] != index for reader in graph.consumers[tensor.id])
        )
        halved = [t for t in leaving if t not in results and graph.tensors[t].dtype == "float32"]
        wired.append(
            WiredStage(
                index,
                str(stage.target),
                stage.nodes,
                tuple(dict.fromkeys(inputs)),
                leaving,
                stage.custom,
                tuple(halved) if stage.half_transfer else (),
            )
        )
    return wired


def links(stages: Sequence[WiredStage], results: Sequence[str]) -> list[Link]:
    """One link per pair of ends. A tensor that skips a stage goes straight to its reader."""
    source_of = {tensor: stage.index for stage in stages for tensor in stage.outputs}
    carried: dict[tuple[int | None, int | None], list[str]] = {}
    for stage in stages:
        if not stage.inputs:
            carried[None, stage.index] = []  # it must still be told when to run
        for tensor in stage.inputs:
            carried.setdefault((source_of.get(tensor), stage.index), []).append(tensor)
    for tensor in dict.fromkeys(results):
        if tensor in source_of:
            carried.setdefault((source_of[tensor], None), []).append(tensor)
    return [Link(source, sink, tuple(tensors)) for (source, sink), tensors in carried.items()]


def require_available(name: str, allow_auto: bool = True) -> targets.Target:
    target = targets.get(name)
    reason = why_unavailable(target)
    if reason or (name == targets.AUTO and not allow_auto):
        raise StagecutError(
            "unsupported_on_target",
            f"'{name}' cannot be used here: {reason or 'it is no one runtime'}. "
            "Choose another target.",
        )
    return target


def require_supported(graph: Graph, stages: Sequence[WiredStage]) -> None:
    """Refuse, before any work starts, a model or a target that cannot run."""
    graph.require_runnable()
    for stage in stages:
        remote = stage.placement.resource
        target = targets.get(stage.target) if remote else require_available(stage.target)
        for reason, nodes in target.obstacles(graph, stage.nodes).items():
            raise StagecutError(
                "unsupported_on_target",
                f"Stage {stage.index + 1} cannot run on {target.label} because of "
                f"{name_some(nodes)}: {reason}. Choose another target for that stage.",
                {"nodes": nodes, "stage": stage.index},
            )
