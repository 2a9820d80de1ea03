"""Profiles of a model on its targets: cached, and used to settle `auto`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from partitioner import targets
from partitioner.errors import StagecutError
from partitioner.model import Model, PathLike, load
from partitioner.plan import profiles
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress
from partitioner.tuning.measuring import measure_targets


def profile(
    model: Model | PathLike | Any,
    target_names: str | Sequence[str] = targets.AUTO,
    *,
    batch_size: int = 1,
    training: bool = False,
    refresh: bool = False,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Profile each target, or take its cached profile. Later estimates use the results."""
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    graph = loaded.graph
    graph.require_runnable()
    batch_size = graph.fixed_batch or batch_size
    names = expand(
        [target_names] if isinstance(target_names, str) else target_names, graph.format, training
    )
    found = {n: None if refresh else profiles.find(graph, n, batch_size, training) for n in names}
    missing = [name for name in names if found[name] is None]
    for name, own in measure_targets(loaded, missing, batch_size, training, progress).items():
        found[name] = own
        profiles.keep(graph, name, batch_size, training, own)
    return {
        "basis": "measured in segments, and shared out within each by FLOPs and bytes",
        "batch_size": batch_size,
        "training": training,
        "nodes": [node.id for node in graph.operations],
        "targets": [_describe(name, own) for name, own in found.items() if own],
    }


def expand(names: Sequence[str], format_name: str, training: bool) -> list[str]:
    exact = [target.name for target in targets.exact_targets(format_name, training)]
    chosen = [targets.choose(name, format_name) for name in names]
    if unable := [t.label for t in chosen if training and not t.trains]:
        raise StagecutError("unsupported_on_target", f"{unable[0]} cannot train. Choose 'tf'.")
    return list(
        dict.fromkeys(n for t in chosen for n in (exact if t.name == targets.AUTO else [t.name]))
    )


def settle_auto(
    model: Model, plan: Plan, batch_size: int, training: bool, progress: Progress
) -> Plan:
    """The plan with each `auto` replaced by the target that measures fastest for its stage."""
    if all(stage.target != targets.AUTO for stage in plan.stages):
        return plan
    profile(model, batch_size=batch_size, training=training, progress=progress)
    estimates = summarise_plan(model.graph, plan, batch_size, training)["stages"]
    chosen = [
        replace(stage.custom, target=estimate["target"]) if stage.custom else estimate["target"]
        for stage, estimate in zip(plan.stages, estimates, strict=True)
    ]
    progress.notice(
        f"The stages run on {', '.join(e['target'] for e in estimates)}, by their profiles."
    )
    return plan.with_targets(model, chosen)


def _describe(name: str, found: Profile) -> dict[str, Any]:
    return {
        "target": name,
        "failure": found.failure,
        "total_ms": found.total * 1e3,
        "segments": found.segments,
        "forward_ms": [seconds * 1e3 for seconds in found.forward],
        "backward_ms": found.backward and [seconds * 1e3 for seconds in found.backward],
    }
