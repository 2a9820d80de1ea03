"""The estimate for a pipeline as it ran, and what later estimates learn from it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from partitioner.execution.benchmark.contenders import core_ms
from partitioner.execution.benchmark.emulation import has_link
from partitioner.execution.benchmark.measure import Measured
from partitioner.execution.benchmark.tally import StageRun
from partitioner.execution.cores import cores_of, period
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.costs import CostModel
from partitioner.plan.learning import Observed, correct
from partitioner.plan.summary import Estimate, summarise_plan
from partitioner.plan.wiring import WiredStage, wire

# Stages' shares differ by this much from run to run. To follow that would only move the cuts.
_SAME_WITHIN = 0.04


def _threads(stage: StageRun) -> int:
    return stage.get("threads", len(stage["cores"]))


def as_it_ran(graph: Graph, pipeline: Measured, batch_size: int) -> Estimate:
    plan, ran = pipeline.contender.plan, pipeline.stages
    threads = [_threads(stage) for stage in ran]
    # Caches that are fed are inputs like any other.
    called = replace(graph, state=()) if graph.decoder else graph
    estimate = summarise_plan(called, plan, batch_size, threads=threads)
    # The planner gives each stage cores of its own, and here they may have to take turns.
    if here := [index for index, stage in enumerate(ran) if "ran_on" not in stage]:
        machines = [stage.machine for stage in plan.stages]
        # An emulated device leaves its core free while it waits.
        loads = [
            core_ms(machines[n], estimate["stages"][n]) * threads[n] / machines[n].slowdown
            for n in here
        ]
        most = batch_size * 1e3 / period(loads, [cores_of(ran[n]) for n in here])
        estimate["throughput"] = min(most, estimate["throughput"] or most)
    return estimate


def learn(graph: Graph, pipeline: Measured, estimate: Estimate) -> None:
    """Correct later estimates by a measurement that can be trusted."""
    stages, generates = wire(graph, pipeline.contender.plan), "by_streams" in pipeline.figures
    # An emulator's time, or that of some node of a cluster, says nothing of the target.
    is_unknown = any(runtimes.get(s.runtime).emulated or s.machine.resource for s in stages)
    was_shared = any("ran_on" in ran and ran["ran_on"]["was_shared"] for ran in pipeline.stages)
    if is_unknown or was_shared or not estimate["throughput"] or bool(graph.decoder) != generates:
        return
    if any(has_link(stage.machine) or stage.machine.latency_ms for stage in stages):
        observed = _by_own_clocks(graph, stages, pipeline, estimate, generates)
    else:
        observed = _by_throughput(stages, pipeline, estimate, generates)
    with suppress(OSError):  # the result matters more than a cache that cannot be written
        correct(graph, estimate["batch_size"], observed)


def _takes_turns(ran: Sequence[StageRun]) -> bool:
    cores = [core for stage in ran for core in cores_of(stage)]
    return len(set(cores)) < len(cores)


def _by_throughput(
    stages: Sequence[WiredStage], pipeline: Measured, estimate: Estimate, generates: bool
) -> list[Observed]:
    ran, overall = pipeline.stages, (estimate["throughput"] or 0.0) / pipeline.figures["throughput"]
    if _takes_turns(ran) and any(stage.machine.slowdown > 1 for stage in stages):
        return []  # their waiting for each other was stretched too
    if _takes_turns(ran) or generates:  # their times include waiting for each other
        ratios = np.full(len(ran), overall)
    else:
        predicted = np.array([stage["time_ms"] for stage in estimate["stages"]])
        worked = np.array([stage["compute_ms"] + stage["transfer_ms"] for stage in ran])
        ratios, common = worked / predicted, worked.sum() / predicted.sum()
        ratios[abs(ratios / common - 1) < _SAME_WITHIN] = common
        # All pay for what the stages' own clocks miss, such as the process that feeds them.
        ratios *= overall * predicted.max() / (ratios * predicted).max()
    return [*map(Observed, stages, map(_threads, ran), ratios.tolist())]


def _by_own_clocks(
    graph: Graph,
    stages: Sequence[WiredStage],
    pipeline: Measured,
    estimate: Estimate,
    generates: bool,
) -> list[Observed]:
    """A link may set the pace, so the throughput says nothing of the stages."""
    if _takes_turns(pipeline.stages) and not generates:
        return []
    costs, observed = CostModel(graph, estimate["batch_size"]), []
    coded = {key for stage in stages for key in stage.codings}
    for stage, ran, expected in zip(stages, pipeline.stages, estimate["stages"], strict=True):
        if coded.intersection((*stage.inputs, *stage.outputs)):
            continue  # its clock has the coding too, which would pass for its nodes' time
        worked = ran["compute_ms"] + (0.0 if has_link(stage.machine) else ran["transfer_ms"])
        if not generates:  # no stage times its own waking, or the server around it
            worked += 1e3 * costs.rates(stage.target).handover
        observed.append(Observed(stage, _threads(ran), worked / core_ms(stage.machine, expected)))
    return observed
