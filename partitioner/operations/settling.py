"""Replaces `auto` in a plan by a runtime for each stage."""

from dataclasses import replace

from partitioner.execution.model import Model
from partitioner.operations import profile
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress


def settle_auto(
    model: Model,
    plan: Plan,
    batch_size: int,
    training: bool,
    progress: Progress,
    max_error: float | None = None,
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
    progress.notice(
        f"The stages run on {', '.join(e['target'] for e in estimates)}, by their profiles."
    )
    return plan.with_targets(model, chosen)
