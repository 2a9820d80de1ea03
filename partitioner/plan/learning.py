"""Turns a benchmark's stage times into corrections of the cost model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from partitioner.graph.graph import Graph
from partitioner.plan import corrections, runtimes
from partitioner.plan.corrections import Correction
from partitioner.plan.costs import CostModel
from partitioner.plan.target import CustomTarget
from partitioner.plan.wiring import WiredStage

_MOST_TAKEN = 0.9


@dataclass(frozen=True)
class Observed:
    """A stage that worked `ratio` times as long as the cost model says."""

    stage: WiredStage
    threads: int
    ratio: float


def correct(graph: Graph, batch_size: int, observed: Sequence[Observed]) -> None:
    """A stage's nodes take its own ratio. What did not run takes the mean of its machine's: also
    the other profiled runtimes there, or a slow minute would make `auto` change to them."""
    costs = CostModel(graph, batch_size)
    found = {}
    for machine_name in {each.stage.machine.machine_name for each in observed}:
        there = [each for each in observed if each.stage.machine.machine_name == machine_name]
        profiled = [each for each in there if costs.profile(each.stage.target)]
        for runtime in runtimes.for_format(graph.format):
            target = CustomTarget(runtime.name, runtime.name, machine_name=machine_name)
            own = [each for each in there if each.stage.runtime == runtime.name]
            telling = profiled if costs.profile(target) else own
            for threads in {each.threads for each in telling}:
                ran = [each for each in own if each.threads == threads]
                corrected = _corrected(costs, target, threads, ran, _mean(costs, telling))
                found[runtime.name, machine_name, threads] = corrected
    for (name, machine_name, threads), correction in found.items():
        corrections.keep(graph, name, costs.batch_size, machine_name, threads, correction)


def _times(costs: CostModel, observed: Observed) -> tuple[float, float]:
    """The estimated seconds of the stage's nodes, and of its call and copies."""
    stage, graph = observed.stage, costs.graph
    rates = costs.rates(stage.target, observed.threads)
    moved = sum(costs.moved_bytes(graph.tensors[key]) for key in (*stage.inputs, *stage.outputs))
    nodes = float(rates.nodes[graph.columns.rows(stage.nodes)].sum())
    return nodes, rates.call + moved * rates.per_byte


def _mean(costs: CostModel, observed: Sequence[Observed]) -> float:
    weights = [sum(_times(costs, each)) for each in observed]
    return float(np.average([each.ratio for each in observed], weights=weights))


def _corrected(
    costs: CostModel, target: CustomTarget, threads: int, ran: Sequence[Observed], mean: float
) -> Correction:
    graph = costs.graph
    call, factors = _mean(costs, ran) if ran else mean, np.full(len(graph.operations), mean)
    timed = [(each, *_times(costs, each)) for each in ran]
    # One factor serves all calls, so it must leave each stage some time for its nodes.
    for each, nodes, fixed in timed:
        call = min(call, each.ratio * (1 + _MOST_TAKEN * nodes / fixed))
    for each, nodes, fixed in timed:
        left = each.ratio * (nodes + fixed) - call * fixed
        factors[graph.columns.rows(each.stage.nodes)] = left / nodes if nodes else call
    if before := costs.correction(target, threads):
        factors, call = factors * before.nodes, call * before.call
    return Correction(factors.tolist(), call)
