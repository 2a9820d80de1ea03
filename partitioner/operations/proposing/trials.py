"""Runs the few best plans against each other."""

from typing_extensions import TypedDict

from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark import trust
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.heats import measure_in_heats
from partitioner.execution.model import Model
from partitioner.execution.workload import workload
from partitioner.plan.crossings import describe_crossings
from partitioner.plan.plan import Plan
from partitioner.plan.request import Request
from partitioner.progress import Progress

_MEASURING_SECONDS = 3.0


class MeasuredPlan(TypedDict):
    basis: str
    cuts: list[str]
    throughput: float
    latency_ms: float
    kept: bool


def measure_plans(
    model: Model, plans: list[Plan], request: Request, progress: Progress
) -> tuple[Plan, list[MeasuredPlan], str | None]:
    """The winner, all figures, and a warning if those cannot be trusted."""
    batch = request.costs.batch_size
    feeds = batch_of(model, batch)
    with workload(model, feeds, batch, progress) as work:
        contenders = []
        for number, plan in enumerate(plans):
            with progress.span(0, 0.6), progress.part(number, len(plans)):
                contenders.append(pipeline_contender(work, f"plan {number + 1}", plan))
        with progress.span(0.6, 1):
            measured, _ = measure_in_heats(work, contenders, [], _MEASURING_SECONDS)
    if warning := trust.warning([(each.contender.label, each.figures) for each in measured]):
        progress.notice(warning)
    results = [each.figures for each in measured]
    trials: list[MeasuredPlan] = [
        {
            "basis": "emulated" if plan.is_emulated else "measured",
            "cuts": [crossing["after"] for crossing in describe_crossings(model.graph, plan)],
            "throughput": result["throughput"],
            "latency_ms": result["latency_ms"]["p50"],
            "kept": False,
        }
        for plan, result in zip(plans, results, strict=True)
    ]
    scores = [-t["latency_ms"] if request.for_latency else t["throughput"] for t in trials]
    winner = scores.index(max(scores))
    trials[winner]["kept"] = True
    return plans[winner], trials, warning
