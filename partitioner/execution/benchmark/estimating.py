"""The estimate for a pipeline as it ran, and what later estimates learn from it."""

from dataclasses import replace

from partitioner.execution.benchmark.contenders import core_ms
from partitioner.execution.benchmark.measure import Measured
from partitioner.execution.cores import cores_of, period
from partitioner.graph.graph import Graph
from partitioner.plan.summary import Estimate, summarise_plan


def as_it_ran(graph: Graph, pipeline: Measured, batch_size: int) -> Estimate:
    plan, ran = pipeline.contender.plan, pipeline.stages
    threads = [stage.get("threads", len(stage["cores"])) for stage in ran]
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
