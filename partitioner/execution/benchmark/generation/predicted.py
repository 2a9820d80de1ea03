"""The planner's estimates for just what a benchmark ran."""

from collections.abc import Sequence

from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.measure import stages_at_once
from partitioner.graph.graph import Graph
from partitioner.plan import joined
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.footprint import StageMemory
from partitioner.plan.generation import Generating, StageFigures, memory_parts
from partitioner.plan.machine import Machine
from partitioner.plan.plan import Plan
from partitioner.plan.summary import Estimate, summarise_plan
from partitioner.plan.wiring import wire
from partitioner.runtime.cores import available_cores


def predicted_memory(graph: Graph, plan: Plan, load: Load) -> list[int]:
    return [stage["above_idle_bytes"] for stage in _memory(graph, plan, load)]


def _memory(graph: Graph, plan: Plan, load: Load) -> list[StageMemory]:
    """Filling the caches takes prompts as long as the context."""
    prompt = None if load.needs_filling else load.prompt_tokens
    return memory_parts(graph, plan, load.context, load.streams, prompt)


def _most_threads(machine: Machine) -> int:
    name = machine.machine_name
    cores = joined.find(name).cores if name else len(available_cores())
    return min(cores, machine.threads or cores)


def _moving(stage: StageFigures) -> float:
    """In a step of a group of streams, all of whose states cross the link."""
    group, one = (load.receiving + load.sending for load in (stage.load, stage.token))
    return stage.moving + group - one


def estimate_for(graph: Graph, plan: Plan, load: Load, threads: Sequence[int]) -> Estimate:
    """A stage's time is for a step with `threads`, and the latency for one stream on all cores."""
    stages, usage = wire(graph, plan), Usage(load.context, load.streams, load.prompt_tokens)
    lanes = stages_at_once(plan, load.streams)
    model = Generating(CostModel(graph), stages, usage, lanes)
    loaded = [model.stage(s.index, s.target, threads[s.index]) for s in stages]
    alone = [model.stage(s.index, s.target, _most_threads(s.machine)) for s in stages]
    # The planner gives each stage cores of its own, and here they may have to take turns.
    work = usage.groups(graph, lanes) * sum(stage.batch for stage in loaded)
    most = load.streams * lanes / work
    estimate = summarise_plan(graph, plan)
    sizes = _memory(graph, plan, load)
    return {
        **estimate,
        "stages": [
            {**stage, "time_ms": own.batch * 1e3, "transfer_ms": _moving(own) * 1e3, "memory": size}
            for stage, own, size in zip(estimate["stages"], loaded, sizes, strict=True)
        ],
        "throughput": min(model.overall(loaded)[1], most),
        "latency_ms": 1e3 / model.overall(alone)[0]["tokens_per_second"],
    }
