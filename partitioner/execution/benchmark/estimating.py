"""The estimate for a pipeline as it ran, and what later estimates learn from it."""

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
from partitioner.plan.learning import Observed, correct
from partitioner.plan.summary import Estimate, summarise_plan
from partitioner.plan.wiring import wire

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
        loads = [core_ms(plan.stages[n].machine, estimate["stages"][n]) * threads[n] for n in here]
        most = batch_size * 1e3 / period(loads, [cores_of(ran[n]) for n in here])
        estimate["throughput"] = min(most, estimate["throughput"] or most)
    return estimate


def learn(graph: Graph, pipeline: Measured, estimate: Estimate) -> None:
    """Correct later estimates by a measurement that can be trusted."""
    stages, generates = wire(graph, pipeline.contender.plan), "by_streams" in pipeline.figures
    # An emulator's time, or that of some node of a cluster, says nothing of the target.
    is_unknown = any(runtimes.get(s.runtime).emulated or s.machine.resource for s in stages)
    if is_unknown or not estimate["throughput"] or bool(graph.decoder) != generates:
        return
    observed = [
        Observed(stage, _threads(ran), ratio)
        for stage, ran, ratio in zip(
            stages, pipeline.stages, _ratios(pipeline, estimate, generates), strict=True
        )
    ]
    with suppress(OSError):  # the result matters more than a cache that cannot be written
        correct(graph, estimate["batch_size"], observed)


def _ratios(pipeline: Measured, estimate: Estimate, generates: bool) -> list[float]:
    """How many times its estimate each stage worked."""
    machines, ran = [stage.machine for stage in pipeline.contender.plan.stages], pipeline.stages
    overall = (estimate["throughput"] or 0.0) / pipeline.figures["throughput"]
    predicted = np.array([*map(core_ms, machines, estimate["stages"])])
    worked = [
        stage["compute_ms"] + (0.0 if has_link(machine) else stage["transfer_ms"])
        for stage, machine in zip(ran, machines, strict=True)
    ]
    ratios = np.array(worked) / predicted
    cores = [core for stage in ran for core in cores_of(stage)]
    takes_turns = len(set(cores)) < len(cores)
    if any(has_link(machine) or machine.is_remote for machine in machines):
        # A link may set the pace, so only the stages' own times tell.
        return [1.0] * len(ran) if takes_turns and not generates else ratios.tolist()
    if takes_turns or generates:  # their times include waiting for each other
        return [overall] * len(ran)
    common = sum(worked) / predicted.sum()
    ratios[abs(ratios / common - 1) < _SAME_WITHIN] = common
    # All pay for what the stages' own clocks miss, such as the process that feeds them.
    ratios *= overall * predicted.max() / (ratios * predicted).max()
    return [float(ratio) for ratio in ratios]
