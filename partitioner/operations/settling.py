"""Replaces `auto` in a plan by a runtime for each stage, and holds the plan to an allowed error."""

from dataclasses import dataclass, replace

from partitioner.data.calibration import Calibration
from partitioner.errors import StagecutError
from partitioner.execution.bundle.precision import PrecisionChoice, output_error
from partitioner.execution.bundle.verification import Verification
from partitioner.execution.model import Model, SampleSet
from partitioner.operations import profile
from partitioner.operations.base import Spending
from partitioner.operations.proposing.budget import Budget, rows_apart
from partitioner.operations.proposing.lowered_profiles import profile_lowered
from partitioner.operations.proposing.precisions import (
    Precisions,
    may_calibrate,
    summarised,
)
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress


@dataclass(frozen=True)
class Settled:
    """With `max_error` it has a `precision`. The samples of `model` are those that calibrated."""

    plan: Plan
    model: Model
    precision: PrecisionChoice | None = None

    def held_to_limit(self, verification: Verification) -> PrecisionChoice:
        """The choice with the error of the bundle that was written, which must be within it."""
        choice = self.precision
        assert choice is not None
        if choice["error"] is not None:
            choice = summarised({**choice, "error": output_error(verification)}, self.plan)
        return _require_within(choice)


def settle(
    model: Model,
    plan: Plan,
    spending: Spending,
    batch_size: int,
    progress: Progress,
    rows: Calibration | None = None,
    estimates: bool = True,
) -> Settled:
    """For inference. `rows` calibrate in place of the model's samples. For later `estimates`, a
    runtime of lower precision gets a profile once it is chosen."""
    max_error, choice = spending.max_error, spending.precision
    with progress.span(0, 0.3 if max_error else 1):
        exact = settle_auto(model, plan, batch_size, False, progress, may_change=bool(max_error))
    if not max_error:
        return Settled(exact, model)
    rows = rows or rows_for(model, plan, progress)
    targets = [stage.target for stage in plan.stages]
    searched = choice and (choice["max_error"], [stage["target"] for stage in choice["stages"]])
    if choice is None or searched != (max_error, targets):
        free = [index for index, name in enumerate(targets) if name == runtimes.AUTO]
        choosing = Precisions(Budget(model, max_error, progress, rows), exact, free, batch_size)
        with progress.span(0.3, 0.8):
            choosing.choose()
        with progress.span(0.8, 1):
            if estimates and choosing.speedups:
                profile_lowered(model, choosing, batch_size, progress)
            choice = choosing.report()
        exact = choosing.plan
    if rows and model.samples:
        model = replace(model, samples=SampleSet(rows.feeds, model.samples.origin))
    return Settled(exact, model, _require_within(choice))


def rows_for(model: Model, plan: Plan, progress: Progress) -> Calibration | None:
    """The model's samples in two sets, if a stage may calibrate within an error."""
    names = [stage.target for stage in plan.stages]
    return rows_apart(model, progress) if may_calibrate(model.graph, names) else None


def settle_auto(
    model: Model,
    plan: Plan,
    batch_size: int,
    training: bool,
    progress: Progress,
    may_change: bool = False,
) -> Plan:
    """The plan with each `auto` replaced by the target that measures fastest for its stage."""
    unsettled = [s.custom or runtimes.AUTO for s in plan.stages if s.target == runtimes.AUTO]
    if not unsettled:
        return plan
    profile.run(
        profile.Spec(
            model=model,
            target_names=unsettled,
            batch_size=batch_size,
            training=training,
            progress=progress,
        )
    )
    estimates = summarise_plan(model.graph, plan, batch_size, training)["stages"]
    chosen = [
        replace(stage.custom, target=estimate["target"]) if stage.custom else estimate["target"]
        for stage, estimate in zip(plan.stages, estimates, strict=True)
    ]
    names = ", ".join(estimate["target"] for estimate in estimates)
    progress.notice(
        f"{'In float32, the' if may_change else 'The'} stages run on {names}, by their profiles."
    )
    return plan.with_targets(model, chosen)


def _require_within(choice: PrecisionChoice) -> PrecisionChoice:
    if (choice["error"] or 0) > choice["max_error"]:
        raise StagecutError(
            "verification_failed",
            f"{choice['summary']} Raise `max_error`, or use more bits. With the target auto, each "
            "stage gets what the limit allows.",
        )
    return choice
