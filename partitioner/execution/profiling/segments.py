"""Measure what a model's nodes cost on a target.

Runtimes fuse operators, so a node timed alone says little. The model is compiled and timed in
short segments and as a whole. A segment's time, less the price of its call and boundary, is shared
out among its nodes by their FLOPs and bytes, and all are scaled to add up to the whole.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import Wiring, engines_of
from partitioner.execution.bundle.writing import write_unverified
from partitioner.execution.cores import available_cores
from partitioner.execution.executors.base import Process
from partitioner.execution.executors.local import LocalExecutor
from partitioner.execution.model import Model
from partitioner.execution.processes.task import Task
from partitioner.execution.profiling.timing import time_stages
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses
from partitioner.plan import runtimes
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE, CostModel, rough_seconds
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.targets.availability import require_supported

MOST_SEGMENTS = 12
_TIMING_SECONDS = 2.0
_MOST_OVERHEAD = 0.9
_MOST_BYTES_LOADED = 1.5e9
_TARGET_FAULTS = ("conversion_failed", "unsupported_on_target", "stage_failed", "nothing_fits")


@dataclass(frozen=True)
class _Subject:
    """A model written for one target: whole, and then in `pieces`."""

    name: str
    pieces: Plan
    bundles: list[tuple[Path, Wiring]]


def measure_runtimes(
    model: Model, names: Sequence[str], feeds: Feeds, batch: int, training: bool, progress: Progress
) -> dict[str, Profile]:
    """Targets are timed in turns, so that a change in the machine's speed favours none."""
    found: dict[str, Profile] = {}

    def fail(name: str, error: StagecutError) -> None:
        if error.code not in _TARGET_FAULTS:
            raise error
        progress.notice(f"{runtimes.get(name).label} has no profile. {error.detail}")
        found[name] = Profile([], failure=error.detail)

    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        subjects = []
        for number, name in enumerate(names):
            with progress.span(0.8 * number / len(names), 0.8 * (number + 1) / len(names)):
                try:
                    subjects.append(_write(model, name, feeds, Path(scratch), progress))
                except StagecutError as error:
                    fail(name, error)
        together = 2 * 4 * model.graph.params * len(subjects) < _MOST_BYTES_LOADED
        groups = _by_device(subjects) if together else [[subject] for subject in subjects]
        while groups:
            group = groups.pop()
            progress.update(0.8, f"Timing {', '.join(runtimes.get(s.name).label for s in group)}")
            try:
                with explaining_guesses(model.graph):
                    found |= _time(model, group, feeds, batch, training, progress)
            except StagecutError as error:
                if len(group) == 1:
                    fail(group[0].name, error)
                else:
                    groups += [[subject] for subject in group]
    return found


def _by_device(subjects: list[_Subject]) -> list[list[_Subject]]:
    """A process that times CPU stages hides the GPU from itself."""
    groups: dict[str, list[_Subject]] = {}
    for subject in subjects:
        groups.setdefault(runtimes.get(subject.name).device, []).append(subject)
    return list(groups.values())


def _write(model: Model, name: str, feeds: Feeds, scratch: Path, progress: Progress) -> _Subject:
    if runtimes.get(name).emulated:
        raise StagecutError("unsupported_on_target", "It is only emulated here.")
    graph, whole = model.graph, Plan.whole(model, name)
    require_supported(graph, wire(graph, whole))
    count = min(MOST_SEGMENTS, max(1, len(graph.operations) // 2))
    pieces = Plan.balanced(graph, count, name, seconds=0)
    bundles = []
    for number, plan in enumerate((whole, pieces)):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        with progress.span(number / 2, (number + 1) / 2):
            bundles.append((folder, write_unverified(model, plan, folder, progress, feeds)))
    return _Subject(name, pieces, bundles)


def _time(
    model: Model,
    subjects: list[_Subject],
    feeds: Feeds,
    batch: int,
    training: bool,
    progress: Progress,
) -> dict[str, Profile]:
    cores = available_cores()

    def timed(shares: list[list[int]], bundles: list[Any], seconds: float) -> list[Any]:
        """For each bundle, a row for each stage."""
        work = (bundles, feeds, training, seconds * len(subjects), model.source.modules)
        engines = {engine for _, manifest in bundles for engine in engines_of(manifest)}
        with progress.exclusive_cores(), LocalExecutor(progress) as executor:
            # Two processes start each turn together, over a channel in each direction.
            lines = [executor.channel(1) for _ in shares]
            partners = [(lines[n][0], lines[n - 1][1]) for n in range(len(shares))]
            tasks = [Task(time_stages, *work, partner).using(*engines) for partner in partners]
            pairs = zip(tasks, shares, strict=True)
            results = executor.run([Process("Timing", task, share) for task, share in pairs])
        return [
            np.mean(own, axis=0).reshape(-1, 1 + training) for own in zip(*results, strict=True)
        ]

    # Two at once, since the stages of a pipeline also compete for memory and caches.
    everything = [bundle for subject in subjects for bundle in subject.bundles]
    alone = timed([[core] for core in cores[:2]], everything, _TIMING_SECONDS)
    threaded = timed([cores], everything[::2], _TIMING_SECONDS / 4)
    found = {}
    for number, subject in enumerate(subjects):
        seconds = np.concatenate(alone[2 * number : 2 * number + 2])
        saved = 1 - threaded[number][0, -1] / seconds[0, -1]
        gain = float(np.clip(saved / (1 - 1 / len(cores)), 0, 1)) if len(cores) > 1 else 0.0
        sharing = partial(
            _share_out, model.graph, subject.pieces, runtimes.get(subject.name), batch
        )
        forward, call, per_byte = sharing(seconds[:, 0])
        backward = None
        if training:
            both, call, per_byte = sharing(seconds[:, 1])
            backward, per_byte = np.maximum(both - forward, 0).tolist(), per_byte / 2
        found[subject.name] = Profile(
            forward.tolist(), backward, call, per_byte, gain, len(seconds) - 1, seconds[0, -1]
        )
    return found


def _share_out(
    graph: Graph, pieces: Plan, target: Runtime, batch: int, seconds: Any
) -> tuple[Any, float, float]:
    """`seconds` has the whole model first, then each segment. Returns the nodes' times, and the
    price of a call and of each byte that enters or leaves one."""
    costs, whole = CostModel(graph, batch), Plan.whole(graph, target.name)
    ends = [(*s.inputs, *s.outputs) for plan in (whole, pieces) for s in wire(graph, plan)]
    moved = np.array([sum(costs.moved_bytes(graph.tensors[key]) for key in own) for own in ends])
    # What the segments take beyond the whole is the price of their calls and boundaries. It falls
    # mostly on those with large tensors, whose nodes would otherwise look slow.
    guesses = target.speed.call_seconds + moved * COPY_SECONDS_PER_BYTE
    excess, expected = (own[1:].sum() - own[0] for own in (seconds, guesses))
    most = _MOST_OVERHEAD * seconds[0] / guesses[0]
    scale = float(np.clip(excess / expected, 0, most)) if expected > 0 else 0.0
    computing = np.maximum(seconds - scale * guesses, (1 - _MOST_OVERHEAD) * seconds)
    times = rough_seconds(graph, target, costs.samples)
    for stage, measured in zip(pieces.stages, computing[1:], strict=True):
        own = graph.columns.rows(stage.nodes)
        times[own] *= measured / times[own].sum()
    times *= computing[0] / times.sum()
    return times, scale * target.speed.call_seconds, scale * COPY_SECONDS_PER_BYTE
