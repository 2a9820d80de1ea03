"""Measure what a model's nodes cost on a target.

Runtimes fuse operators, so a node timed alone says little. The model is compiled and timed in
short segments and as a whole. A segment's time, less the price of its call and boundary, is shared
out among its nodes by their FLOPs and bytes, and all are scaled to add up to the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import engines_of
from partitioner.execution.bundle.writing import write_unverified
from partitioner.execution.executors.base import Process
from partitioner.execution.executors.local import LocalExecutor
from partitioner.execution.processes.task import Task
from partitioner.execution.profiling import prompt
from partitioner.execution.profiling.timing import Bundle, time_stages
from partitioner.execution.workload import Workload
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses
from partitioner.plan import runtimes
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE, CostModel, rough_seconds
from partitioner.plan.decoding.speed import Speed
from partitioner.plan.decoding.weights import Weights
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import wire
from partitioner.runtime.cores import available_cores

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
    bundles: list[Bundle]


def profile_runtimes(work: Workload, names: Sequence[str], training: bool) -> dict[str, Profile]:
    """Targets are timed in turns, so that a change in the machine's speed favours none."""
    graph, progress = work.model.graph, work.progress
    found: dict[str, Profile] = {}

    def fail(name: str, error: StagecutError) -> None:
        if error.code not in _TARGET_FAULTS:
            raise error
        progress.notice(f"{runtimes.get(name).label} has no profile. {error.detail}")
        found[name] = Profile([], failure=error.detail)

    subjects = []
    for number, name in enumerate(names):
        with progress.span(0, 0.8), progress.part(number, len(names)):
            try:
                subjects.append(_write(work, name))
            except StagecutError as error:
                fail(name, error)
    loaded_bytes = len(subjects) * 2 * 4 * graph.params  # whole and in pieces, as float32
    groups = _by_device(subjects) if loaded_bytes < _MOST_BYTES_LOADED else [[s] for s in subjects]
    while groups:
        group = groups.pop()
        progress.update(0.8, f"Timing {', '.join(runtimes.get(s.name).label for s in group)}")
        try:
            with explaining_guesses(graph):
                found |= _profile(work, group, training)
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


def _write(work: Workload, name: str) -> _Subject:
    if runtimes.get(name).emulated:
        raise StagecutError("unsupported_on_target", "It is only emulated here.")
    graph = work.model.graph
    with work.progress.part(0, 2):
        whole = write_unverified(work, Plan.whole(graph, name))
    units = len(graph.operations) - sum(len(group) - 1 for group in graph.state_groups)
    count = min(MOST_SEGMENTS, max(1, units // 2))
    pieces = Plan.balanced(graph, count, name, seconds=0)
    with work.progress.part(1, 2):
        return _Subject(name, pieces, [whole, write_unverified(work, pieces)])


def _profile(work: Workload, subjects: list[_Subject], training: bool) -> dict[str, Profile]:
    cores, seconds = available_cores(), _TIMING_SECONDS * len(subjects)
    bundles = [bundle for subject in subjects for bundle in subject.bundles]
    # Two at once, since the stages of a pipeline also compete for memory and caches.
    alone = _time(work, bundles, [[core] for core in cores[:2]], seconds, training)
    threaded = _time(work, bundles[::2], [cores], seconds / 4, training)
    prompts = _time_prompts(work, bundles[::2], seconds / 4) if work.model.graph.decoder else []
    found = {}
    for number, subject in enumerate(subjects):
        whole, pieces = alone[2 * number : 2 * number + 2]
        times, total = np.concatenate([whole, pieces]), whole[0, -1]
        saved = 1 - threaded[number][0, -1] / total
        gain = float(np.clip(saved / (1 - 1 / len(cores)), 0, 1)) if len(cores) > 1 else 0.0
        runtime = runtimes.get(subject.name)
        share_out = partial(_share_out, work.model.graph, subject.pieces, runtime, work.batch_size)
        forward, call, per_byte = share_out(times[:, 0])
        backward = None
        if training:
            both, call, per_byte = share_out(times[:, 1])
            backward, per_byte = np.maximum(both - forward, 0).tolist(), per_byte / 2
        profile = Profile(forward.tolist(), backward, call, per_byte, gain, len(pieces), total)
        if prompts:
            scale = prompt.arithmetic_scale(work.model.graph, runtime, total, prompts[number])
            profile = replace(profile, arithmetic_scale=scale)
        found[subject.name] = profile
    return found


def _time_prompts(work: Workload, bundles: list[Bundle], seconds: float) -> list[float]:
    """A language model's step says little about its arithmetic, which a prompt is bound by."""
    feeds = prompt.feeds(work.model.graph, bundles[0][1])
    times = _time(replace(work, feeds=feeds), bundles, [available_cores()[:1]], seconds, False)
    return [float(each[0, 0]) for each in times]


def _time(
    work: Workload, bundles: list[Bundle], shares: list[list[int]], seconds: float, training: bool
) -> list[Any]:
    """For each bundle, a row for each stage: the mean of a process on each share of cores."""
    engines = {engine for _, manifest in bundles for engine in engines_of(manifest)}
    modules, processes = work.model.source.modules, []
    with work.progress.exclusive_cores(), LocalExecutor(work.progress) as executor:
        # Two processes start each turn together, over a channel in each direction.
        senders, receivers = zip(*(executor.channel(1) for _ in shares), strict=True)
        for share, tell, hear in zip(shares, senders, reversed(receivers), strict=True):
            task = Task(time_stages, bundles, work.feeds, training, seconds, modules, (tell, hear))
            processes.append(Process("Timing", task.using(*engines), share))
        results = executor.run(processes)
    by_bundle = zip(*results, strict=True)
    return [np.mean(times, axis=0).reshape(-1, 1 + training) for times in by_bundle]


def _share_out(
    graph: Graph, pieces: Plan, target: Runtime, batch: int, seconds: Any
) -> tuple[Any, float, float]:
    """`seconds` has the whole model first, then each segment. Returns the nodes' times, and the
    price of a call and of each byte that enters or leaves one."""
    costs, whole = CostModel(graph, batch), Plan.whole(graph, target.name)
    ends = [(*s.inputs, *s.outputs) for plan in (whole, pieces) for s in wire(graph, plan)]
    moved = np.array([sum(costs.moved_bytes(graph.tensors[key]) for key in keys) for keys in ends])
    # What the segments take beyond the whole is the price of their calls and boundaries. It falls
    # mostly on those with large tensors, whose nodes would otherwise look slow.
    guesses = target.speed.call_seconds + moved * COPY_SECONDS_PER_BYTE
    excess, expected = seconds[1:].sum() - seconds[0], guesses[1:].sum() - guesses[0]
    most = _MOST_OVERHEAD * seconds[0] / guesses[0]
    scale = float(np.clip(excess / expected, 0, most)) if expected > 0 else 0.0
    computing = np.maximum(seconds - scale * guesses, (1 - _MOST_OVERHEAD) * seconds)
    if graph.decoder:
        times = Speed(graph, Weights(graph, target)).step(graph.steps.example)
    else:
        times = rough_seconds(graph, target, costs.samples)
    for stage, measured in zip(pieces.stages, computing[1:], strict=True):
        rows = graph.columns.rows(stage.nodes)
        times[rows] *= measured / times[rows].sum()
    times *= computing[0] / times.sum()
    return times, scale * target.speed.call_seconds, scale * COPY_SECONDS_PER_BYTE
