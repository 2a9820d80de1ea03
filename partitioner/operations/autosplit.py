"""Find the best plan, and say how it compares with not splitting at all."""

import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Generic, Literal, NotRequired, Self

from pydantic import Field
from typing_extensions import TypedDict, TypeVar

from partitioner import limits
from partitioner.data.sampling import batch_of
from partitioner.errors import StagecutError
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.heats import measure_in_heats
from partitioner.execution.model import Model
from partitioner.execution.workload import workload
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses
from partitioner.operations import profile
from partitioner.operations.base import BatchSize, Conversations, Purpose, Sampled, Target
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.fit import MemoryFit, best_runs, describe_fit
from partitioner.plan.decoding.search import Search
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import PLAN_VERSION, Plan, PlanDict, per_stage
from partitioner.plan.planner import Planner, Request
from partitioner.plan.runtimes import AUTO
from partitioner.plan.search.solve import runners_up
from partitioner.plan.summary import Estimate, summarise_plan
from partitioner.plan.target import CustomTarget
from partitioner.plan.validate import blockers_first
from partitioner.progress import Progress
from partitioner.spec import (
    ANY_ITERABLE,
    ONE_OR_MORE,
    Flag,
    JobLimit,
    Options,
    Role,
    invalid,
    listed,
    option,
)
from partitioner.training.checks import best_micro_batches

_MOST_STAGES_ON_CURVE = 8
_PLANS_MEASURED = 3
_MEASURING_SECONDS = 3.0


class ProposedPlan(PlanDict):
    estimate: Estimate
    advice: list[str]


class CurvePoint(TypedDict):
    stages: int
    throughput: float | None
    latency_ms: float | None


class MeasuredPlan(TypedDict):
    basis: str
    cuts: list[str]
    throughput: float
    latency_ms: float
    kept: bool


class AutoSplitResult(ProposedPlan):
    objective: str
    proven_optimal: bool
    curve: list[CurvePoint]
    measured: list[MeasuredPlan]
    # For a language model on targets with memory limits.
    fit: NotRequired[MemoryFit]


_Report = TypeVar("_Report", bound=ProposedPlan, default=Any, covariant=True)


@dataclass(frozen=True)
class Proposal(Generic[_Report]):
    """A plan, and a report on it that is plain JSON data."""

    plan: Plan
    report: _Report


def _nodes_of(cut: str) -> list[str]:
    with contextlib.suppress(ValueError):
        if isinstance(nodes := json.loads(cut), list) and nodes:
            return [str(node) for node in nodes]
    return [cut]


Cut = Annotated[Sequence[str], ONE_OR_MORE, Field(min_length=1)]


def _padded(targets: Sequence[CustomTarget], count: int) -> list[CustomTarget]:
    """The last target stands in for further ones."""
    return [*targets, *[targets[-1]] * count][:count]


class Proposing(Sampled, Conversations):
    command = "plan"

    def check(self, graph: Graph, plan: Plan) -> None:
        super().check(graph, plan)
        self.check_conversations(graph)

    def usage(self, graph: Graph, batch_size: int) -> Usage:
        """Each sample of a batch is a conversation."""
        self.check_conversations(graph)
        return Usage.of(graph, self.context, self.streams or batch_size)

    @staticmethod
    def report(result: Proposal) -> Any:
        return result.report


class Spec(Proposing):
    stages: Annotated[int, option("Stages"), Role.FROM_PLAN] = Field(kw_only=False)
    targets: Annotated[
        Target | Sequence[Target] | None,
        ANY_ITERABLE,
        option("Targets"),
        Flag("--target"),
        Role.TARGET,
        Role.RUNS,
        Role.FROM_PLAN,
    ] = Field(default=None, kw_only=False)
    objective: Annotated[
        Literal["throughput", "latency"], option("Aim for", "What the search aims for.")
    ] = "throughput"
    training: Purpose = False
    batch_size: BatchSize = 1
    keep_tied: Annotated[
        bool, option("Keep tied nodes together", "Keep nodes that share weights together.")
    ] = False
    pin: Annotated[
        Sequence[Cut],
        ONE_OR_MORE,
        option("Cuts to keep", "A cut to keep: a node, or a JSON list of nodes."),
        Flag(
            metavar="NODE",
            read=lambda cuts: [_nodes_of(cut) for cut in cuts],
            write=lambda cuts: [cut[0] if len(cut) == 1 else json.dumps(cut) for cut in cuts],
        ),
    ] = ()
    seconds: Annotated[float, option("Seconds to search", allow_inf_nan=True), JobLimit(600)] = 10.0
    profile: Annotated[bool, option("Profile the targets first")] = False
    measure: Annotated[
        bool, option("Measure the best few", "Run the few best plans, and keep the winner.")
    ] = False

    def request(self, graph: Graph) -> Request:
        costs = CostModel(graph, self.batch_size, self.training)
        pinned = [s.nodes for s in Plan.from_cuts(graph, self.pin).stages] if self.pin else []
        targets = per_stage(graph, self.targets, self.stages)
        return Request(costs, targets, self.objective == "latency", self.keep_tied, pinned)

    @classmethod
    def for_job(cls, graph: Graph, plan: Plan, options: Options) -> Self:
        planned = [CustomTarget.of(str(stage.target), stage.machine) for stage in plan.stages]
        spec = cls(**{"stages": max(2, len(listed(options.get("targets")) or planned)), **options})
        count = min(spec.stages, limits.MAX_STAGES)
        return spec.model_copy(update={"targets": spec.targets or _padded(planned, count)})

    def check(self, graph: Graph, plan: Plan) -> None:
        super().check(graph, plan)
        Planner(self.request(graph))


Result = AutoSplitResult


def run(spec: Spec) -> Proposal[Result]:
    """The plan with the highest `throughput` or the lowest `latency`, under the cost model.

    For latency, fewer than `stages` are used where that is faster. `pin` are cuts that must stay.
    `seconds` is the search's budget. `profile` measures the targets first, as `auto` always does,
    and `measure` runs the few best plans and keeps the winner.

    A language model is planned for `streams` conversations of `context` tokens. Where it does not
    fit the targets' memory, the fewest stages go to int8 or int4, and the report's `fit` says so.
    """
    model, progress = spec.open()
    graph = model.graph
    if spec.measure or spec.profile:
        graph.require_runnable()
    request, usage = spec.request(graph), spec.usage(graph, spec.batch_size)
    if spec.measure and spec.training:
        raise invalid("Only plans for inference can be measured here. Leave out `measure`.")
    names = [target.runtime.name for target in request.targets]
    if spec.profile or AUTO in names:
        profiling = profile.Spec(
            model=model,
            target_names=names,
            batch_size=request.costs.batch_size,
            training=spec.training,
            progress=progress,
        )
        with progress.span(0, 0.6):
            profile.run(profiling)
    progress.update(0.6, "Searching")
    if graph.decoder and not spec.training:
        return _for_generation(spec, request, usage, progress)
    with blockers_first(graph):
        planner = Planner(request)
        solution = planner.best(spec.seconds, progress.check)
    plan = first_choice = Plan.from_placed(graph, planner.placed(solution))
    trials: list[MeasuredPlan] = []
    if spec.measure:
        others = map(planner.placed, runners_up(planner.problem(), _PLANS_MEASURED))
        plans = dict.fromkeys([plan, *(Plan.from_placed(graph, placed) for placed in others)])
        with progress.span(0.65, 1), explaining_guesses(graph):
            plan, trials = _measure(model, list(plans)[:_PLANS_MEASURED], request, progress)
    estimate = _estimate(request, plan)
    report: Result = {
        "version": PLAN_VERSION,
        "stages": plan.to_dict()["stages"],
        "objective": spec.objective,
        "proven_optimal": solution.proven and plan == first_choice,
        "estimate": estimate,
        "curve": _curve(request, len(plan.stages), estimate, _quick_estimate),
        "advice": _advice(request, plan, estimate),
        "measured": trials,
    }
    return Proposal(plan, report)


def _for_generation(
    spec: Spec, request: Request, usage: Usage, progress: Progress
) -> Proposal[Result]:
    graph = request.costs.graph

    def estimate_of(plan: Plan) -> Estimate:
        return summarise_plan(graph, plan, usage=usage)

    def quickly(other: Request) -> Estimate | None:
        progress.check()
        runs = (trial := Search(other, usage)).best(lossy=False)
        return estimate_of(Plan.from_placed(graph, trial.placed(runs))) if runs else None

    with blockers_first(graph):
        search = Search(request, usage)
        runs = best_runs(search, lossy=True)
    plan = Plan.from_placed(graph, search.placed(runs))
    estimate = estimate_of(plan)
    # It compares stage counts in the precisions that were given.
    is_lossy = any(run.option.loss for run in runs)
    curve = _curve(request, len(plan.stages), None if is_lossy else estimate, quickly)
    report: Result = {
        "version": PLAN_VERSION,
        "stages": plan.to_dict()["stages"],
        "objective": spec.objective,
        "proven_optimal": False,
        "estimate": estimate,
        "curve": curve,
        "advice": list(_generation_advice(spec, usage, len(plan.stages), curve, is_lossy)),
        "measured": [],
    }
    if any(target.memory_limit for target in request.targets):
        report["fit"] = describe_fit(search, runs)
    return Proposal(plan, report)


def _generation_advice(
    spec: Spec, usage: Usage, count: int, curve: list[CurvePoint], is_lossy: bool
) -> Iterator[str]:
    if is_lossy:
        if enough := [point["stages"] for point in curve if point["stages"] > spec.stages]:
            yield f"With further machines like the last, {enough[0]} stages would fit without loss."
    elif count == 1 and spec.stages > 1:
        yield "Not splitting is best here."
    elif count > 1 and usage.streams == 1 and curve[0]["stages"] == 1:
        yield (
            "With one stream only one stage works at a time, so splitting saves memory and no "
            "time. With more streams, the stages work side by side."
        )
    if spec.measure:
        yield "A language model's plans are not measured here. Benchmark this one."


def _estimate(request: Request, plan: Plan, threads: Sequence[int] | None = None) -> Estimate:
    graph, batch, training = request.costs.graph, request.costs.batch_size, request.costs.training
    micro_batches = best_micro_batches(graph, plan, batch) if training else 1
    return summarise_plan(graph, plan, batch, training, micro_batches, threads)


def _quick_estimate(request: Request) -> Estimate | None:
    planner = Planner(request)
    try:
        plan = Plan.from_placed(request.costs.graph, planner.placed(planner.best(0)))
    except StagecutError:
        return None
    return _estimate(request, plan)


def _curve(
    request: Request,
    count: int,
    chosen: Estimate | None,
    quickly: Callable[[Request], Estimate | None],
) -> list[CurvePoint]:
    """Other stage counts, each from a quick search."""
    graph, points = request.costs.graph, []
    for stages in sorted({*range(1, min(_MOST_STAGES_ON_CURVE, len(graph.operations)) + 1), count}):
        targets = _padded(request.targets, stages)
        other = replace(request, targets=targets, for_latency=False, pinned=())
        estimate = chosen if stages == count else quickly(other)
        if estimate is None:
            continue  # nothing fits with so few
        throughput, latency = estimate["throughput"], estimate["latency_ms"]
        points.append(CurvePoint(stages=stages, throughput=throughput, latency_ms=latency))
    return points


def _advice(request: Request, plan: Plan, estimate: Estimate) -> list[str]:
    graph, count, rate = request.costs.graph, len(plan.stages), estimate["throughput"]
    if count == 1:
        return ["Not splitting is best here."] if len(request.targets) > 1 else []
    if rate is None or request.for_latency:
        return []
    able = {}
    for target in dict.fromkeys(request.targets):
        whole = _estimate(request, Plan.whole(graph, target))
        if whole["stages"][0]["fits"] and not whole["stages"][0]["obstacles"]:
            able[target] = whole["throughput"] or 0.0
    if not able:
        return ["The whole model fits on none of these targets, so it has to be split."]
    advice = []
    best = max(able, key=able.__getitem__)
    local = not any(target.is_emulated or target.threads for target in request.targets)
    unsplit = _estimate(request, Plan.whole(graph, best), [count] if local else None)["throughput"]
    if unsplit and unsplit >= rate:
        where = f"with the same {count} cores" if local else f"on '{best.name}' alone"
        advice.append(f"Not splitting would be faster: about {unsplit:,.0f} samples/s {where}.")
    replicas = sum(able.get(target, 0.0) for target in request.targets)
    if replicas > rate and able.keys() == set(request.targets):
        advice.append(
            f"The whole model fits on each target, and {count} independent replicas would give "
            f"about {replicas:,.0f} samples/s, against {rate:,.0f}."
        )
    return advice


def _measure(
    model: Model, plans: list[Plan], request: Request, progress: Progress
) -> tuple[Plan, list[MeasuredPlan]]:
    batch = request.costs.batch_size
    feeds = batch_of(model, batch)
    with workload(model, feeds, batch, progress) as work:
        contenders = []
        for number, plan in enumerate(plans):
            with progress.span(0, 0.6), progress.part(number, len(plans)):
                contenders.append(pipeline_contender(work, f"plan {number + 1}", plan))
        with progress.span(0.6, 1):
            measured, _ = measure_in_heats(work, contenders, [], _MEASURING_SECONDS)
    results = [each.figures for each in measured]
    trials: list[MeasuredPlan] = [
        {
            "basis": "emulated" if plan.is_emulated else "measured",
            "cuts": [stage.nodes[-1] for stage in plan.stages[:-1]],
            "throughput": result["throughput"],
            "latency_ms": result["latency_ms"]["p50"],
            "kept": False,
        }
        for plan, result in zip(plans, results, strict=True)
    ]
    scores = [-t["latency_ms"] if request.for_latency else t["throughput"] for t in trials]
    winner = scores.index(max(scores))
    trials[winner]["kept"] = True
    return plans[winner], trials
