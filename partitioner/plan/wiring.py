"""What enters and leaves each stage. It is derived from a plan, never typed in."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from partitioner.graph.graph import Graph
from partitioner.plan.machine import THIS_MACHINE, Machine
from partitioner.plan.plan import Plan
from partitioner.plan.sending import Coding, why_exact
from partitioner.plan.target import CustomTarget


@dataclass(frozen=True)
class WiredStage:
    index: int
    runtime: str
    nodes: tuple[str, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    machine: Machine = THIS_MACHINE
    # What the plan asks for, and the outputs that do travel so.
    transfer: Coding | None = None
    codings: dict[str, Coding] = field(default_factory=dict, hash=False)

    @property
    def halved(self) -> tuple[str, ...]:
        return tuple(key for key, coding in self.codings.items() if coding == "float16")

    @property
    def target(self) -> CustomTarget:
        return CustomTarget.of(self.runtime, self.machine)


@dataclass(frozen=True)
class Link:
    """Tensors that travel together. An end of None is whoever calls the pipeline."""

    source: int | None
    sink: int | None
    tensors: tuple[str, ...]


def wire(graph: Graph, plan: Plan) -> list[WiredStage]:
    return wire_checked(graph, plan.checked(graph))


def wire_checked(graph: Graph, plan: Plan) -> list[WiredStage]:
    """For a plan that `Plan.checked` gave. On a large graph, checking is most of the work."""
    results, columns = graph.output_tensors, graph.columns
    stages = np.zeros(len(columns.ids), int)
    for index, stage in enumerate(plan.stages[1:], 1):
        stages[columns.rows(stage.nodes)] = index
    # Only nodes at a cut edge or at the model's ends need a closer look.
    model_inputs = (graph.by_id[key] for key in columns.all_ids[columns.is_input])
    fed = (tensor.id for node in model_inputs for tensor in node.outputs)
    ends = [reader.id for key in fed for reader in graph.consumers[key]]
    ends += [graph.producers[key].id for key in results]
    sources, sinks = stages[columns.edges.T]
    rows = np.union1d(columns.rows(ends), columns.edges[sources != sinks])
    # Any other neighbour of these nodes is in their own stage.
    stage_of = dict(zip(columns.ids[rows].tolist(), stages[rows].tolist(), strict=True))
    wired = []
    for index, stage in enumerate(plan.stages):
        nodes = [graph.operations[row] for row in rows[stages[rows] == index]]
        inputs = (
            key
            for node in nodes
            for key in node.reads
            if graph.producers[key].is_input
            or stage_of.get(graph.producers[key].id, index) != index
        )
        leaving = tuple(
            tensor.id
            for node in nodes
            for tensor in node.outputs
            if tensor.id in results
            or any(stage_of.get(reader.id, index) != index for reader in graph.consumers[tensor.id])
        )
        coding = stage.transfer
        wired.append(
            WiredStage(
                index,
                str(stage.target),
                stage.nodes,
                tuple(dict.fromkeys(inputs)),
                leaving,
                stage.machine,
                coding,
                {key: coding for key in leaving if coding and not why_exact(graph, key, coding)},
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
