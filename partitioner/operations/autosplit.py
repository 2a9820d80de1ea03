"""Find the best plan, and say how it compares with not splitting at all."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Generic, Literal, NotRequired, Self

from pydantic import Field
from typing_extensions import TypedDict, TypeVar

from partitioner import limits
from partitioner.data.calibration import Calibration
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark import trust
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.heats import measure_in_heats
from partitioner.execution.bundle.precision import PrecisionChoice
from partitioner.execution.model import Model
from partitioner.execution.workload import workload
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses
from partitioner.operations import profile
from partitioner.operations.base import (
    BatchSize,
    Conversations,
    ErrorLimit,
    Purpose,
    Sampled,
    Target,
)
from partitioner.operations.proposing.budget import Budget, rows_apart
from partitioner.operations.proposing.candidates import Candidate, Judge
from partitioner.operations.proposing.codings import (
    TransferChoice,
    choose_codings,
    with_codings_of,
)
from partitioner.operations.proposing.lowering import lower_stages, on_equal_terms
from partitioner.operations.proposing.machines import HERE, MachineSet, MachineVerdict
from partitioner.operations.proposing.precisions import may_calibrate
from partitioner.plan import joined
from partitioner.plan.costs import CostModel
from partitioner.plan.decoding.fit import MemoryFit
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import PLAN_VERSION, Plan, PlanDict, per_stage
from partitioner.plan.planner import Planner, Request, no_plan
from partitioner.plan.runtimes import AUTO
from partitioner.plan.search.solve import runners_up
from partitioner.plan.summary import Estimate
from partitioner.plan.target import CustomTarget
from partitioner.plan.validate import blockers_first, check_stage_count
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

_MOST_STAGES_ON_CURVE = 8
_PLANS_MEASURED = 3
_MEASURING_SECONDS = 3.0
_CLEARLY_FASTER = 1.05
_WON_AS_GIVEN = (
    "A runner-up measured fastest. It has the precisions that were given, so `max_error` was not "
    "spent on it, and its error is not measured."
)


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
    # For the options `machines` and `max_error`.
    machines: NotRequired[list[MachineVerdict]]
    transfers: NotRequired[TransferChoice]
    precision: NotRequired[PrecisionChoice]
    # If the measured figures cannot be trusted.
    warning: NotRequired[str]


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


class Spec(ErrorLimit, Proposing):
    stages: Annotated[
        int | None, option("Stages", "With `machines`, the most to use."), Role.FROM_PLAN
    ] = Field(default=None, kw_only=False)
    targets: Annotated[
        Target | Sequence[Target] | None,
        ANY_ITERABLE,
        option("Targets"),
        Flag("--target"),
        Role.TARGET,
        Role.RUNS,
        Role.FROM_PLAN,
    ] = Field(default=None, kw_only=False)
    machines: Annotated[
        Annotated[Sequence[str], ONE_OR_MORE] | None,
        option("Machines", f"Joined machines to choose from. {HERE} is this computer."),
        Flag("--machine", "NAME"),
    ] = None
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

    def machine_set(self, graph: Graph) -> MachineSet | None:
        if not self.machines:
            return None
        if len(set(given := listed(self.targets))) > 1:
            raise invalid("With `machines`, give one of `targets`: the runtime for all of them.")
        return MachineSet(graph, self.machines, per_stage(graph, given[:1], 1)[0])

    def request(self, graph: Graph, machines: MachineSet | None) -> Request:
        costs = CostModel(graph, self.batch_size, self.training)
        pinned = [s.nodes for s in Plan.from_cuts(graph, self.pin).stages] if self.pin else []
        if self.max_error and self.training:
            raise invalid("Training sends float32. Leave out `max_error`.")
        if machines:
            targets, most = machines.targets, len(machines.targets)
            check_stage_count(ceiling := most if self.stages is None else self.stages)
            counts = range(1, min(most, ceiling) + 1)
        elif self.stages is None:
            raise invalid("Give `stages`, or `machines` to choose from.")
        else:
            targets, counts = per_stage(graph, self.targets, self.stages), None
            for name in filter(None, (target.machine_name for target in targets)):
                joined.find(name)
        if len(pinned) > (most := counts[-1] if counts else len(targets)):
            raise no_plan(
                f"the pinned cuts make {len(pinned)} stages, and there may be only {most}. Pin "
                f"fewer, or allow more {'stages and machines' if machines else 'stages'}."
            )
        for_latency = self.objective == "latency"
        return Request(costs, targets, for_latency, self.keep_tied, pinned, counts)

    @classmethod
    def for_job(cls, graph: Graph, plan: Plan, options: Options) -> Self:
        if options.get("machines"):
            runtime = CustomTarget.parse(str(plan.stages[0].target))
            return cls(**{**options, "targets": options.get("targets") or [runtime]})
        planned = [CustomTarget.of(str(stage.target), stage.machine) for stage in plan.stages]
        spec = cls(**{"stages": max(2, len(listed(options.get("targets")) or planned)), **options})
        count = min(spec.stages or 0, limits.MAX_STAGES)
        return spec.model_copy(update={"targets": spec.targets or _padded(planned, count)})

    def check(self, graph: Graph, plan: Plan) -> None:
        super().check(graph, plan)
        Planner(self.request(graph, self.machine_set(graph)))


Result = AutoSplitResult


def run(spec: Spec) -> Proposal[Result]:
    """The plan with the highest `throughput` or the lowest `latency`, under the cost model.

    For latency, fewer than `stages` are used where that is faster. `pin` are cuts that must stay.
    `seconds` is the search's budget. `profile` measures the targets first, as `auto` always does,
    and `measure` runs the few best plans and keeps the winner.

    With `machines`, it chooses which of them to use and in which order, and `stages` is a ceiling.
    With `max_error`, splits travel in float16 or int8, and stages on `auto` compute in bfloat16 or
    int8, where that is faster and the outputs on the model's samples stay within it.

    A language model is planned for `streams` conversations of `context` tokens. Where it does not
    fit the targets' memory, the fewest stages go to int8 or int4, and the report's `fit` says so.
    """
    if spec.measure and spec.training:
        raise invalid("Only plans for inference can be measured here. Leave out `measure`.")
    model, progress = spec.open()
    with progress.span(0, 0.65 if spec.measure else 1):
        found = search(spec, model, progress)
    graph, judge, best, machines = model.graph, found.judge, found.best, found.machines
    request, transfers, precision = judge.request, found.transfers, found.precision
    trials, warning = list[MeasuredPlan](), None
    if spec.measure and not judge.usage:
        planner = Planner(request)
        others = map(planner.placed, runners_up(planner.problem(), _PLANS_MEASURED))
        plans = dict.fromkeys([best.plan, *(Plan.from_placed(graph, placed) for placed in others)])
        with progress.span(0.65, 1), explaining_guesses(graph):
            few = list(plans)[:_PLANS_MEASURED]
            winner, trials, warning = _measure(model, few, request, progress)
        if winner != best.plan:
            best, transfers, precision = judge.rate(winner), None, None
    if precision:
        judge = on_equal_terms(judge, best)
    by_count = _by_count(judge, best)
    # It compares stage counts in the precisions that were given.
    curve = _curve(by_count if best.loss else {**by_count, len(best.plan.stages): best})
    advice = _generation_advice(spec, judge, best, curve) if judge.usage else _advice(judge, best)
    if spec.max_error and not precision:
        advice = [*advice, _WON_AS_GIVEN]
    report: Result = {
        "version": PLAN_VERSION,
        "stages": best.plan.to_dict()["stages"],
        "objective": spec.objective,
        "proven_optimal": best.is_proven,
        "estimate": best.estimate,
        "curve": curve,
        "advice": list(advice),
        "measured": trials,
    }
    if best.fit and any(request.machine(target).memory_limit for target in request.targets):
        report["fit"] = best.fit()
    if machines:
        report["machines"] = machines.verdicts(judge, best)
    if transfers:
        report["transfers"] = transfers
    if precision:
        report["precision"] = precision
    if warning:
        report["warning"] = warning
    return Proposal(best.plan, report)


@dataclass(frozen=True)
class Found:
    """The best plan, and what was done with `max_error`."""

    judge: Judge
    best: Candidate
    machines: MachineSet | None
    transfers: TransferChoice | None = None
    precision: PrecisionChoice | None = None


def search(spec: Spec, model: Model, progress: Progress, rows: Calibration | None = None) -> Found:
    """Without the comparisons of a report. `rows` calibrate in place of the model's samples."""
    graph = model.graph
    if spec.measure or spec.profile:
        graph.require_runnable()
    machines = spec.machine_set(graph)
    request, usage = spec.request(graph, machines), spec.usage(graph, spec.batch_size)
    names = [target.target for target in request.targets]
    share = 0.3 if spec.max_error else 0.9
    if spec.profile or AUTO in names:
        profiling = profile.Spec(
            model=model,
            target_names=request.targets,
            batch_size=request.costs.batch_size,
            training=spec.training,
            progress=progress,
        )
        with progress.span(0, share):
            profile.run(profiling)
    progress.update(share, "Searching")
    judge = Judge(request, usage if graph.decoder and not spec.training else None, progress)
    with blockers_first(graph), machines.naming_absent() if machines else contextlib.nullcontext():
        best = judge.search(request, spec.seconds, lossy=True)
    if request.counts:
        # The search's own measure leaves out some of the estimate's, such as a pipeline's filling.
        allowed = (c for count, c in _by_count(judge, best).items() if count in request.counts)
        rival = min(allowed, key=judge.cost, default=best)
        best = rival if judge.cost(rival) * _CLEARLY_FASTER < judge.cost(best) else best
    if not spec.max_error:
        return Found(judge, best, machines)
    if not rows and may_calibrate(graph, names):
        rows = rows_apart(model, progress)
    budget = Budget(model, spec.max_error, progress, rows)
    with explaining_guesses(graph):
        with progress.span(share, 0.5):
            best, transfers = choose_codings(budget, judge, best, spec.seconds)
        with progress.span(0.5, 1):
            best, precision = lower_stages(budget, judge, best, spec.seconds)
    return Found(judge, best, machines, transfers, precision)


def _generation_advice(
    spec: Spec, judge: Judge, best: Candidate, curve: list[CurvePoint]
) -> Iterator[str]:
    count, asked = len(best.plan.stages), len(judge.request.targets)
    streams = best.estimate["generation"]["streams"]
    if best.loss:
        if enough := [point["stages"] for point in curve if point["stages"] > count]:
            further = "" if judge.request.counts else " like the last"
            yield f"With further machines{further}, {enough[0]} stages would fit without loss."
    elif count == 1 and asked > 1:
        yield "Not splitting is best here."
    elif count > 1 and streams == 1 and curve[0]["stages"] == 1:
        yield (
            "With one stream only one stage works at a time, so splitting saves memory and no "
            "time. With more streams, the stages work side by side."
        )
    if spec.measure:
        yield "A language model's plans are not measured here. Benchmark this one."


def _by_count(judge: Judge, best: Candidate) -> dict[int, Candidate]:
    """Other stage counts, each from a quick search. Those with which nothing fits are left out."""
    request, found = judge.request, {}
    most = len(request.targets) if request.counts else _MOST_STAGES_ON_CURVE
    for count in range(1, min(most, len(request.costs.graph.operations)) + 1):
        if request.counts:
            other = replace(request, counts=range(count, count + 1))
        else:
            targets = _padded(request.targets, count)
            other = replace(request, targets=targets, for_latency=False, pinned=())
        if count != len(best.plan.stages):
            found[count] = (
                judge.quickly(other) if best.loss else with_codings_of(best, judge, other)
            )
    found[len(best.plan.stages)] = None if best.loss else best
    return {count: candidate for count, candidate in found.items() if candidate}


def _curve(by_count: dict[int, Candidate]) -> list[CurvePoint]:
    estimates = ((count, by_count[count].estimate) for count in sorted(by_count))
    return [
        {"stages": count, "throughput": own["throughput"], "latency_ms": own["latency_ms"]}
        for count, own in estimates
    ]


def _advice(judge: Judge, best: Candidate) -> list[str]:
    request, count, rate = judge.request, len(best.plan.stages), best.estimate["throughput"]
    graph = request.costs.graph
    if count == 1:
        return ["Not splitting is best here."] if len(request.targets) > 1 else []
    if rate is None or request.for_latency:
        return []
    able = {}
    for target in dict.fromkeys(request.targets):
        whole = judge.estimate(Plan.whole(graph, target))
        if whole["stages"][0]["fits"] and not whole["stages"][0]["obstacles"]:
            able[target] = whole["throughput"] or 0.0
    if not able:
        return ["The whole model fits on none of these targets, so it has to be split."]
    advice = []
    fastest = max(able, key=able.__getitem__)
    local = not any(t.is_emulated or t.threads or t.machine_name for t in request.targets)
    unsplit = judge.estimate(Plan.whole(graph, fastest), [count] if local else None)["throughput"]
    if unsplit and unsplit >= rate:
        where = f"with the same {count} cores" if local else f"on '{fastest.name}' alone"
        advice.append(f"Not splitting would be faster: about {unsplit:,.0f} samples/s {where}.")
    replicas = sum(able.get(target, 0.0) for target in request.targets)
    if replicas > rate and able.keys() == set(request.targets) and not request.shares_machines:
        advice.append(
            f"The whole model fits on each target, and {len(request.targets)} independent replicas "
            f"would give about {replicas:,.0f} samples/s, against {rate:,.0f}."
        )
    return advice


def _measure(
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
    return plans[winner], trials, warning
