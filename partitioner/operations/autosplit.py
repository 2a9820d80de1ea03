"""Find the best plan, and say how it compares with not splitting at all."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Generic, Literal, NotRequired, Self

from pydantic import Field
from typing_extensions import TypeVar

from partitioner import limits
from partitioner.data.calibration import Calibration
from partitioner.execution.bundle.precision import PrecisionChoice
from partitioner.execution.model import Model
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
from partitioner.operations.proposing.codings import TransferChoice, choose_codings
from partitioner.operations.proposing.comparison import (
    CurvePoint,
    FasterPlan,
    Unsplit,
    advice_on,
    by_stage_count,
    curve_of,
    faster_plan,
    generation_advice,
    padded,
    unsplit_on_each,
)
from partitioner.operations.proposing.lowering import lower_stages, on_equal_terms
from partitioner.operations.proposing.machines import HERE, MachineSet, MachineVerdict
from partitioner.operations.proposing.precisions import may_calibrate
from partitioner.operations.proposing.trials import MeasuredPlan, measure_plans
from partitioner.plan import joined
from partitioner.plan.costs import CostModel
from partitioner.plan.crossings import Crossing, describe_crossings
from partitioner.plan.decoding.fit import MemoryFit
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import PLAN_VERSION, Plan, PlanDict, per_stage
from partitioner.plan.planner import Planner
from partitioner.plan.refusals import no_plan
from partitioner.plan.request import MARGIN, Request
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

_PLANS_MEASURED = 3
_CLEARLY_FASTER = 1.05
_WON_AS_GIVEN = (
    "A runner-up measured fastest. It has the precisions that were given, so `max_error` was not "
    "spent on it, and its error is not measured."
)


class ProposedPlan(PlanDict):
    estimate: Estimate
    advice: list[str]
    # Absent from results of version 0.1.0.
    crossings: NotRequired[list[Crossing]]


class AutoSplitResult(ProposedPlan):
    objective: str
    proven_optimal: bool
    curve: list[CurvePoint]
    measured: list[MeasuredPlan]
    # Where speed was given for better cuts. The plan is then not `proven_optimal`.
    faster: NotRequired[FasterPlan]
    # Where the targets differ, and it is not a language model.
    unsplit: NotRequired[list[Unsplit]]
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
    margin: Annotated[
        float,
        option(
            "Margin for better cuts",
            "The share of speed to give for narrow cuts at blocks' ends. 0 takes the fastest.",
            ge=0,
            le=1,
        ),
    ] = MARGIN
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
        return Request(
            costs, targets, for_latency, self.keep_tied, pinned, counts, margin=self.margin
        )

    @classmethod
    def for_job(cls, graph: Graph, plan: Plan, options: Options) -> Self:
        if options.get("machines"):
            runtime = CustomTarget.parse(str(plan.stages[0].target))
            return cls(**{**options, "targets": options.get("targets") or [runtime]})
        planned = [CustomTarget.of(str(stage.target), stage.machine) for stage in plan.stages]
        spec = cls(**{"stages": max(2, len(listed(options.get("targets")) or planned)), **options})
        count = min(spec.stages or 0, limits.MAX_STAGES)
        return spec.model_copy(update={"targets": spec.targets or padded(planned, count)})

    def check(self, graph: Graph, plan: Plan) -> None:
        super().check(graph, plan)
        Planner(self.request(graph, self.machine_set(graph)))


Result = AutoSplitResult


def run(spec: Spec) -> Proposal[Result]:
    """The plan with the highest `throughput` or the lowest `latency`, under the cost model.

    Of the plans within `margin` of that, it takes the one with narrow cuts at blocks' ends.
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
            winner, trials, warning = measure_plans(model, few, request, progress)
        if winner != best.plan:
            best, transfers, precision = judge.rate(winner), None, None
    if precision:
        judge = on_equal_terms(judge, best)
    by_count = by_stage_count(judge, best)
    # It compares stage counts in the precisions that were given.
    curve = curve_of(by_count if best.loss else {**by_count, len(best.plan.stages): best})
    wholes = {} if judge.usage else unsplit_on_each(judge)
    advice = list(
        generation_advice(judge, best, curve) if judge.usage else advice_on(judge, best, wholes)
    )
    if spec.measure and judge.usage:
        advice.append("A language model's plans are not measured here. Benchmark this one.")
    if spec.max_error and not precision:
        advice.append(_WON_AS_GIVEN)
    report: Result = {
        "version": PLAN_VERSION,
        "stages": best.plan.to_dict()["stages"],
        "objective": spec.objective,
        "proven_optimal": best.is_proven,
        "estimate": best.estimate,
        "crossings": describe_crossings(graph, best.plan, judge.usage, spec.training),
        "curve": curve,
        "advice": advice,
        "measured": trials,
    }
    if wholes and len(set(request.targets)) > 1:
        report["unsplit"] = [*wholes.values()]
    if best.faster:
        report["faster"] = faster_plan(judge, best, best.faster)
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
        allowed = (c for count, c in by_stage_count(judge, best).items() if count in request.counts)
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
