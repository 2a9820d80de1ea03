"""Find the best plan, and say how it compares with not splitting at all."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from partitioner.bundle import samples
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.model import Model, PathLike, load
from partitioner.pipeline.contenders import pipeline_contender
from partitioner.pipeline.measure import measure as measure_side_by_side
from partitioner.plan.costs import CostModel
from partitioner.plan.cuts import groups_from_cuts
from partitioner.plan.plan import Plan, Targets, per_stage
from partitioner.plan.planner import Planner, Request
from partitioner.plan.search.solve import runners_up
from partitioner.plan.summary import summarise_plan
from partitioner.plan.validate import blockers_first
from partitioner.progress import Progress
from partitioner.targets import AUTO
from partitioner.training.checks import best_micro_batches
from partitioner.tuning.profile import profile as profile_targets

_MOST_STAGES_ON_CURVE = 8
_PLANS_MEASURED = 3
_MEASURING_SECONDS = 3.0


@dataclass(frozen=True)
class Proposal:
    """A plan, and a report on it that is plain JSON data."""

    plan: Plan
    report: dict[str, Any]


def auto_split(
    model: Model | PathLike | Any,
    stages: int,
    targets: Targets = None,
    *,
    objective: str = "throughput",
    training: bool = False,
    batch_size: int = 1,
    keep_tied: bool = False,
    pin: Sequence[str | Sequence[str]] = (),
    seconds: float = 10.0,
    profile: bool = False,
    measure: bool = False,
    progress: Progress | None = None,
) -> Proposal:
    """The plan with the highest `throughput` or the lowest `latency`, under the cost model.

    For latency, fewer than `stages` are used where that is faster. `pin` are cuts that must stay.
    `seconds` is the search's budget. `profile` measures the targets first, as `auto` always does,
    and `measure` runs the few best plans and keeps the winner.
    """
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    graph = loaded.graph
    if measure or profile:
        graph.require_runnable()
    request = make_request(graph, stages, targets, objective, training, batch_size, keep_tied, pin)
    if measure and training:
        raise StagecutError("invalid_parameter", "Only plans for inference can be measured here.")
    batch_size, names = request.costs.batch_size, [slot.target for slot in request.slots]
    if profile or AUTO in names:
        with progress.span(0, 0.6):
            profile_targets(
                loaded, names, batch_size=batch_size, training=training, progress=progress
            )
    progress.update(0.6, "Searching")
    with blockers_first(graph):
        planner = Planner(request)
        solution = planner.best(seconds, progress.check)
    plan = first_choice = Plan.from_placed(graph, planner.placed(solution))
    trials: list[dict[str, Any]] = []
    if measure:
        others = [
            Plan.from_placed(graph, planner.placed(s))
            for s in runners_up(planner.problem(), _PLANS_MEASURED)
        ]
        with progress.span(0.65, 1), samples.explaining_guesses(graph):
            plan, trials = _race(
                loaded, [*dict.fromkeys([plan, *others])][:_PLANS_MEASURED], request, progress
            )
    estimate = _estimate(request, plan)
    report = {
        **plan.to_dict(),
        "objective": objective,
        "proven_optimal": solution.proven and plan == first_choice,
        "estimate": estimate,
        "curve": _curve(request, len(plan.stages), estimate),
        "advice": _advice(request, plan, estimate),
        "measured": trials,
    }
    return Proposal(plan, report)


def make_request(
    graph: Graph,
    stages: int,
    targets: Targets,
    objective: str,
    training: bool,
    batch_size: int,
    keep_tied: bool,
    pin: Sequence[str | Sequence[str]],
) -> Request:
    if objective not in ("throughput", "latency") or batch_size < 1:
        raise StagecutError(
            "invalid_parameter",
            "The objective is throughput or latency, and a batch has a sample or more.",
        )
    costs = CostModel(graph, graph.fixed_batch or batch_size, training)
    pinned = groups_from_cuts(graph, pin) if pin else []
    return Request(
        costs, per_stage(graph, targets, stages), objective == "latency", keep_tied, pinned
    )


def _estimate(request: Request, plan: Plan, threads: Sequence[int] | None = None) -> dict[str, Any]:
    graph, batch, training = request.costs.graph, request.costs.batch_size, request.costs.training
    micro_batches = best_micro_batches(graph, plan, batch) if training else 1
    return summarise_plan(graph, plan, batch, training, micro_batches, threads)


def _curve(request: Request, count: int, chosen: dict[str, Any]) -> list[dict[str, Any]]:
    """Other stage counts, each from a quick search. The last target stands in for further ones."""
    graph, points = request.costs.graph, []
    for stages in sorted({*range(1, min(_MOST_STAGES_ON_CURVE, len(graph.operations)) + 1), count}):
        slots = [*request.slots, *[request.slots[-1]] * stages][:stages]
        planner = Planner(replace(request, slots=slots, for_latency=False, pinned=()))
        try:
            plan = Plan.from_placed(graph, planner.placed(planner.best(0)))
        except StagecutError:
            continue  # nothing fits with so few
        estimate = chosen if stages == count else _estimate(request, plan)
        points.append(
            {"stages": stages, **{key: estimate[key] for key in ("throughput", "latency_ms")}}
        )
    return points


def _advice(request: Request, plan: Plan, estimate: dict[str, Any]) -> list[str]:
    graph, count, rate = request.costs.graph, len(plan.stages), estimate["throughput"]
    if count == 1:
        return ["Not splitting is best here."] if len(request.slots) > 1 else []
    wholes = {slot: _estimate(request, Plan.whole(graph, slot)) for slot in request.slots}
    able = {
        s: e
        for s, e in wholes.items()
        if e["stages"][0]["fits"] and not e["stages"][0]["obstacles"]
    }
    if rate is None or request.for_latency:
        return []
    if not able:
        return ["The whole model fits on none of these targets, so it has to be split."]
    advice = []
    best = max(able, key=lambda slot: able[slot]["throughput"])
    local = not any(slot.is_emulated or slot.threads for slot in request.slots)
    unsplit = _estimate(request, Plan.whole(graph, best), [count] if local else None)["throughput"]
    if unsplit >= rate:
        where = f"with the same {count} cores" if local else f"on '{best.name}' alone"
        advice.append(f"Not splitting would be faster: about {unsplit:,.0f} samples/s {where}.")
    replicas = sum(able[slot]["throughput"] for slot in request.slots if slot in able)
    if replicas > rate and len(able) == len(wholes):
        advice.append(
            f"The whole model fits on each target, and {count} independent replicas would give "
            f"about {replicas:,.0f} samples/s, against {rate:,.0f}."
        )
    return advice


def _race(
    model: Model, plans: list[Plan], request: Request, progress: Progress
) -> tuple[Plan, list[dict[str, Any]]]:
    batch = request.costs.batch_size
    feeds = samples.generate(model.graph, batch)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        contenders = []
        for number, plan in enumerate(plans):
            with progress.span(0.6 * number / len(plans), 0.6 * (number + 1) / len(plans)):
                name = f"plan {number + 1}"
                contenders.append(
                    pipeline_contender(name, model, plan, feeds, batch, Path(scratch), progress)
                )
        with progress.span(0.6, 1):
            results = measure_side_by_side(
                contenders, feeds, batch, _MEASURING_SECONDS, model.source.modules, progress
            )
    trials = [
        {
            "basis": "emulated" if plan.is_emulated else "measured",
            "cuts": [stage.nodes[-1] for stage in plan.stages[:-1]],
            "throughput": result["throughput"],
            "latency_ms": result["latency_ms"]["p50"],
        }
        for plan, result in zip(plans, results.values(), strict=True)
    ]
    scores = [-t["latency_ms"] if request.for_latency else t["throughput"] for t in trials]
    winner = scores.index(max(scores))
    return plans[winner], [{**trial, "kept": n == winner} for n, trial in enumerate(trials)]
