"""The PLAN options, and `stagecut plan`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Required, cast

import partitioner
from partitioner.cli.options import options_of, take
from partitioner.data.calibration import read_calibration
from partitioner.data.file import Data
from partitioner.errors import StagecutError
from partitioner.execution.bundle.precision import PrecisionChoice
from partitioner.execution.model import Model
from partitioner.operations import autosplit, offload
from partitioner.operations.base import Spending
from partitioner.operations.proposing.codings import TransferChoice, has_links
from partitioner.operations.proposing.comparison import CurvePoint, FasterPlan, Unsplit, over_limits
from partitioner.operations.proposing.machines import MachineVerdict
from partitioner.operations.proposing.trials import MeasuredPlan
from partitioner.operations.settling import settle
from partitioner.plan.crossings import Crossing, describe_crossings
from partitioner.plan.cuts import groups_from_cuts
from partitioner.plan.decoding.fit import MemoryFit
from partitioner.plan.plan import Plan, PlanDict, Stage
from partitioner.plan.sending import CODINGS, Coding
from partitioner.plan.summary import Estimate, Obstacle, summarise_plan
from partitioner.progress import Progress
from partitioner.spec import Flag, Options, Spec, Writes, invalid, option

_CHOSEN_FOR_FLOAT32 = (
    "The cuts were chosen, and other stage counts compared, as if splits travelled in float32. "
    "With `max_error`, Stagecut chooses cuts and transfers together."
)


def _read_transfers(texts: Sequence[str]) -> dict[int, Coding]:
    found: dict[int, Coding] = {}
    for text in texts:
        number, _, name = map(str.strip, text.partition("="))
        coding = next((each for each in CODINGS if each == name), None)
        if coding is None or not number.isdecimal():
            raise ValueError(f"'{text}' is not like 1=int8 or 2=float16. Splits count from 1.")
        if found.setdefault(int(number), coding) != coding:
            raise ValueError(f"Split {number} is given as float16 and as int8. Choose one.")
    return found


class PlanChoice(Spec):
    plan_file: Annotated[str | None, option("A saved plan"), Flag("--plan", "FILE")] = None
    cuts: Annotated[
        Sequence[str],
        option(
            "Cuts",
            "End a stage after this block or node. `stagecut inspect --blocks` lists blocks.",
        ),
        Flag("--cut", "BLOCK|NODE"),
    ] = ()
    stages: Annotated[int | None, option("Let Stagecut choose the cuts"), Flag(metavar="N")] = None
    targets: Annotated[
        Sequence[str],
        option(
            "Targets",
            "For all stages, or for each: litert, memory=1GB, or litert,slowdown=4,link=wifi.",
        ),
        Flag("--target", "NAME[,SETTING=X]"),
    ] = ()
    transfer: Annotated[
        Mapping[int, str] | None,
        option("Send the tensors of a split in fewer bits"),
        Flag(metavar="SPLIT=float16|int8", read=_read_transfers),
    ] = None
    half_transfer: Annotated[
        Sequence[int], option("The same as --transfer N=float16"), Flag(metavar="N")
    ] = ()

    @property
    def ways(self) -> int:
        return (self.plan_file is not None) + bool(self.cuts) + (self.stages is not None)

    def make(
        self, model: Model, progress: Progress, calibration: Data | None = None, **purpose: Any
    ) -> tuple[Plan, PrecisionChoice | None]:
        """The plan, and what a search with `max_error` has chosen."""
        if self.ways > 1:
            raise StagecutError("invalid_plan", "Give only one of --plan, --cut and --stages.")
        if self.stages is not None:
            found = self._search(model, progress, calibration, purpose)
            return self.with_transfers(found.best.plan), found.precision
        if self.plan_file is not None:
            plan = self._checked(Plan.load(self.plan_file), model, progress)
        elif self.cuts:
            stages = (Stage(tuple(nodes)) for nodes in groups_from_cuts(model.graph, self.cuts))
            plan = self._checked(Plan(tuple(stages)), model, progress)
        else:
            plan = Plan.from_markers(model, self.targets)
        return self.with_transfers(plan), None

    def _search(
        self, model: Model, progress: Progress, calibration: Data | None, purpose: Options
    ) -> autosplit.Found:
        spec = autosplit.Spec(
            model=model, stages=self.stages, targets=self.targets, seconds=3, **purpose
        )
        self.check_search(spec)
        rows = None
        if spec.max_error and calibration is not None and not model.graph.decoder:
            rows = read_calibration(calibration, model.graph, progress)
        with progress.span(0, 0):
            found = autosplit.search(spec, model, progress, rows)
        if found.best.loss and found.best.fit:
            progress.notice(found.best.fit()["summary"])
        if found.transfers and has_links(found.judge.request):
            progress.notice(found.transfers["summary"])
        return found

    def check_search(self, spec: autosplit.Spec) -> None:
        if spec.max_error and (self.transfer or self.half_transfer):
            raise invalid("With `max_error`, Stagecut chooses the transfers. Leave out --transfer.")

    def with_transfers(self, plan: Plan) -> Plan:
        codings = cast(Mapping[int, Coding], self.transfer or {})
        if both := [number for number in self.half_transfer if codings.get(number) == "int8"]:
            raise StagecutError(
                "invalid_plan", f"Split {both[0]} is given as float16 and as int8. Choose one."
            )
        return plan.with_half_transfer(self.half_transfer).with_transfers(codings)

    def _checked(self, given: Plan, model: Model, progress: Progress) -> Plan:
        plan = given.with_targets(model, self.targets).checked(model)
        if note := plan.moved_note(model.graph, given):
            progress.notice(note)
        return plan


class PlanFile(PlanChoice):
    """Estimate a plan, and save it with --out.

    With --stages, --machine or --offload, Stagecut chooses the cuts.
    """

    out: Annotated[Path | None, Writes("plan.json")] = None


class PlanReport(PlanDict, total=False):
    """With what the search or the offloading had to say, if either chose the cuts."""

    estimate: Required[Estimate]
    crossings: Required[list[Crossing]]
    advice: list[str]
    faster: FasterPlan
    unsplit: list[Unsplit]
    proven_optimal: bool
    curve: list[CurvePoint]
    measured: list[MeasuredPlan]
    left_on_fallback: list[Obstacle]
    fit: MemoryFit
    machines: list[MachineVerdict]
    transfers: TransferChoice
    precision: PrecisionChoice
    warning: str


PLAN_COMMAND_OPTIONS = [
    *options_of(PlanFile),
    *options_of(autosplit.Spec, without=("stages", "targets", "inputs")),
    *options_of(offload.Spec, without=("fallback", "batch_size", "inputs", "context", "streams")),
]
for _option in PLAN_COMMAND_OPTIONS:
    _option.required = False


def write_plan(model: Model, values: Options, progress: Progress) -> PlanReport:
    choice = PlanFile(**take(PlanFile, values))
    search, offloading = take(autosplit.Spec, values), take(offload.Spec, values)
    if choice.ways + ("accelerator" in offloading) > 1:
        raise StagecutError(
            "invalid_plan", "Give only one of --plan, --cut, --stages and --offload."
        )
    stages, targets = choice.stages, choice.targets
    # Every way takes its purpose from these options, so they are checked in any case.
    spec = autosplit.Spec(model=model, stages=stages, targets=targets, progress=progress, **search)
    searches = stages is not None or bool(spec.machines)
    if spec.machines and (
        choice.plan_file is not None or choice.cuts or "accelerator" in offloading
    ):
        raise invalid(
            "With `machines`, Stagecut chooses the cuts. Leave out --plan, --cut and --offload, or "
            "name each stage's machine, as in --target onnxruntime,machine=NAME."
        )
    if searches:
        choice.check_search(spec)
    elif spec.max_error and ("accelerator" in offloading or spec.training):
        raise invalid("`max_error` is not for --offload or for training. Leave it out.")
    usage = spec.usage(model.graph, spec.batch_size)
    if "accelerator" in offloading:
        fallback = next(iter(targets), None)
        proposal = partitioner.offload(model, fallback=fallback, progress=progress, **offloading)
        # The estimate below follows --for, --batch-size and --transfer.
        plan, report = proposal.plan, {**proposal.report}
        del report["estimate"]
    elif searches:
        best = autosplit.run(spec)
        plan, report = best.plan, {**best.report}
        if choice.with_transfers(plan) != plan and not spec.training:
            # What the search said of its own plan no longer holds.
            del report["estimate"]
            report.pop("faster", None)
            report |= {"proven_optimal": False, "advice": [_CHOSEN_FOR_FLOAT32]}
    else:
        plan, report = choice.make(model, progress)[0], {}
        if spec.max_error:
            model.graph.require_runnable()
            batch_size = model.graph.fixed_batch or spec.batch_size
            settled = settle(model, plan, Spending(max_error=spec.max_error), batch_size, progress)
            plan, report = settled.plan, {"precision": settled.precision}
    plan = choice.with_transfers(plan)
    if choice.out:
        plan.save(choice.out)
    estimate = summarise_plan(model.graph, plan, spec.batch_size, spec.training, usage=usage)
    if too_large := [*over_limits(estimate)]:
        report["advice"] = [*too_large, *cast(list[str], report.get("advice", []))]
    report["crossings"] = describe_crossings(model.graph, plan, usage, spec.training)
    return cast(PlanReport, {"estimate": estimate, **report, **plan.to_dict()})
