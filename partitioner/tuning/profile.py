"""Measure what a model's nodes cost on a target.

Runtimes fuse operators, so a node timed alone says little. The model is compiled and timed in
short segments and as a whole. A segment's time is shared out among its nodes by their FLOPs and
bytes, and all are scaled to add up to the whole.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from partitioner import targets
from partitioner.bundle import samples
from partitioner.bundle.manifest import Manifest
from partitioner.bundle.writing import write_bundle
from partitioner.errors import StagecutError
from partitioner.model import Model, PathLike, load
from partitioner.pipeline.cores import available_cores
from partitioner.plan import profiles
from partitioner.plan.costs import rough_seconds
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import require_supported, wire
from partitioner.processes.children import Children
from partitioner.progress import Progress

MOST_SEGMENTS = 12
_TIMING_SECONDS = 1.5
_TARGET_FAULTS = ("conversion_failed", "unsupported_on_target", "stage_failed", "nothing_fits")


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
    found = {}
    for number, name in enumerate(names):
        found[name] = None if refresh else profiles.find(graph, name, batch_size, training)
        if found[name] is None:
            with progress.span(number / len(names), (number + 1) / len(names)):
                found[name] = measured = _profile_or_failure(
                    loaded, name, batch_size, training, progress
                )
            profiles.keep(graph, name, batch_size, training, measured)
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


def _profile_or_failure(
    model: Model, name: str, batch: int, training: bool, progress: Progress
) -> Profile:
    try:
        return _measure(model, name, batch, training, progress)
    except StagecutError as error:
        if error.code not in _TARGET_FAULTS:
            raise
        progress.notice(f"{targets.get(name).label} cannot run the whole model. {error.detail}")
        return Profile([], failure=error.detail)


def _measure(model: Model, name: str, batch: int, training: bool, progress: Progress) -> Profile:
    graph, cores = model.graph, available_cores()
    if targets.get(name).emulated:
        return Profile([], failure="It is only emulated here, so there is nothing to measure.")
    whole = Plan.whole(graph, name)
    require_supported(graph, wire(graph, whole))
    count = min(MOST_SEGMENTS, max(1, len(graph.operations) // 2))
    pieces = Plan.balanced(graph, count, name, seconds=0)
    feeds = samples.generate(graph, batch)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        bundles: list[tuple[Path, Manifest]] = []
        for number, plan in enumerate((whole, pieces)):
            folder = Path(scratch) / str(number)
            folder.mkdir()
            with progress.span(0.4 * number, 0.4 * (number + 1)):
                bundles.append(
                    (folder, write_bundle(model, plan, folder, progress, calibration=feeds))
                )

        def timed(
            shares: list[list[int]], chosen: list[tuple[Path, Manifest]], seconds: float
        ) -> Any:
            arguments = {
                "bundles": chosen,
                "feeds": feeds,
                "training": training,
                "seconds": seconds,
            }
            task = "partitioner.tuning.timing:time_stages"
            with progress.exclusive_cores(), Children(progress) as children:
                started = [
                    children.start(
                        "Timing", task, {**arguments, "modules": model.source.modules}, cores=share
                    )
                    for share in shares
                ]
                children.wait()
            return np.mean([child.result for child in started], axis=0).reshape(-1, 1 + training)

        progress.update(0.8, f"Timing {count} segments on {targets.get(name).label}")
        # Two at once, since the stages of a pipeline also compete for memory and caches.
        seconds = timed([[core] for core in cores[:2]], bundles, _TIMING_SECONDS)
        threaded = timed([cores], bundles[:1], _TIMING_SECONDS / 3)[0, -1]
    gain = (1 - threaded / seconds[0, -1]) / (1 - 1 / len(cores)) if len(cores) > 1 else 0.0
    forward, call = _share_out(model, pieces, name, batch, seconds[:, 0])
    backward = None
    if training:
        both, call = _share_out(model, pieces, name, batch, seconds[:, 1])
        backward = np.maximum(both - forward, 0).tolist()
    return Profile(forward.tolist(), backward, call, float(np.clip(gain, 0, 1)), count)


def _share_out(
    model: Model, pieces: Plan, name: str, batch: int, seconds: Any
) -> tuple[Any, float]:
    """`seconds` has the whole model first, then each segment. Returns node times and call time."""
    graph, (whole, *segments) = model.graph, seconds
    # What the segments take beyond the whole is the price of each extra call.
    call = float(
        np.clip((sum(segments) - whole) / max(1, len(segments) - 1), 0, 0.9 * min(seconds))
    )
    times = np.array(rough_seconds(graph, targets.get(name), batch))
    for stage, measured in zip(pieces.stages, segments, strict=True):
        members = set(stage.nodes)
        own = np.array([node.id in members for node in graph.operations])
        times[own] *= (measured - call) / times[own].sum()
    return times * (whole - call) / times.sum(), call
