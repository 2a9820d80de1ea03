"""The profile of a model that is small enough to time whole.

A segment's time, less the price of its call and boundary, is shared out among its nodes by their
FLOPs and bytes. These or the operators' own times are scaled to add up to the whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partitioner.execution.profiling import prompt, shares
from partitioner.execution.profiling.attribution import as_operators, attribute
from partitioner.execution.profiling.places import Place
from partitioner.execution.profiling.subjects import Subject
from partitioner.execution.profiling.timing import Round, time_rounds
from partitioner.execution.workload import Workload
from partitioner.graph.columns import Floats
from partitioner.plan.costs import ASSUMED_PARALLEL_SHARE, COPY_SECONDS_PER_BYTE
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Method, Profile
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import wire


def measure(
    work: Workload, place: Place, subjects: Sequence[Subject], training: bool, seconds: float
) -> list[Profile]:
    """They are timed in turns, so that a change in the machine's speed favours none."""
    graph, seconds = work.model.graph, seconds * len(subjects)
    wholes = [subject.whole for subject in subjects]
    cut = [subject.segments for subject in subjects if subject.segments]
    feeds = {key: value for each in cut for key, value in each.feeds.items()} | work.feeds
    rounds = [
        Round([*wholes, *(s.bundle for s in cut)], feeds, seconds, training, is_paired=place.pairs),
        Round(wholes, work.feeds, seconds / 4, training, is_threaded=True),
    ]
    # A language model's step says little about its arithmetic, which a prompt is bound by.
    rounds += [Round(wholes, prompt.feeds(graph), seconds / 4)] if graph.decoder else []
    (alone, threaded, *prompts), disturbance = time_rounds(work, place, rounds)
    found, segments = [], iter(alone[len(wholes) :])
    for number, subject in enumerate(subjects):
        total = float(alone[number][0, -1])
        if subject.by_timers is None:
            times = np.concatenate([alone[number], next(segments)])
            profile = _from_segments(work, subject, times, training)
        else:
            profile = _scaled(work, subject.runtime, subject.by_timers, total, "operators")
        gain = shares.parallel_share(total, threaded[number][0, -1], place.cores)
        profile = replace(profile, parallel_share=gain, disturbance=disturbance)
        if prompts:
            long = prompts[0][number][0, 0]
            scale = prompt.arithmetic_scale(graph, subject.runtime, total, long, slice(None))
            profile = replace(profile, arithmetic_scale=scale)
        found.append(profile)
    return found


def of_loser(work: Workload, runtime: Runtime, total: float) -> Profile:
    """Its `total` is shared out by FLOPs and bytes alone."""
    expected = shares.expected_seconds(work.model.graph, runtime, work.batch_size)
    profile = _scaled(work, runtime, expected, total, "whole")
    return replace(profile, parallel_share=ASSUMED_PARALLEL_SHARE)


def _scaled(
    work: Workload, runtime: Runtime, seconds: Floats, total: float, method: Method
) -> Profile:
    graph = work.model.graph
    stages = wire(graph, Plan.whole(graph, runtime.name))
    (overhead,) = shares.overheads(graph, stages, runtime, work.batch_size)
    own = float(shares.computing(np.array(total), overhead))
    scale = (total - own) / overhead
    return Profile(
        (seconds * own / seconds.sum()).tolist(),
        call_seconds=scale * runtime.speed.call_seconds,
        seconds_per_byte=scale * COPY_SECONDS_PER_BYTE,
        segments=1,
        total=total,
        method=method,
    )


def _from_segments(work: Workload, subject: Subject, times: Any, training: bool) -> Profile:
    """`times` has a row for the whole, and then for each segment."""
    runtime, segments = subject.runtime, subject.segments
    assert segments is not None

    def shared(seconds: Floats) -> tuple[Floats, float, float]:
        return shares.share_out(segments.graph, segments.plan, runtime, work.batch_size, seconds)

    (forward, call, per_byte), backward = shared(times[:, 0]), None
    if training:
        both, call, per_byte = shared(times[:, 1])
        backward, per_byte = np.maximum(both - forward, 0).tolist(), per_byte / 2
    if segments.graph is not (graph := work.model.graph):
        expected = shares.expected_seconds(graph, runtime, work.batch_size)
        forward = attribute(graph, as_operators(segments.graph, forward), expected)
    total = float(times[0, -1])
    return Profile(forward.tolist(), backward, call, per_byte, 0.0, len(times) - 1, total)
