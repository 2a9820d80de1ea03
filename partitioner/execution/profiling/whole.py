"""The profile of a model that is small enough to time whole, and again in segments.

A segment's time, less the price of its call and boundary, is shared out among its nodes by their
FLOPs and bytes, and all are scaled to add up to the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from partitioner.execution.bundle.writing import write_unverified
from partitioner.execution.profiling import prompt
from partitioner.execution.profiling.places import Place
from partitioner.execution.profiling.repeats import MOST_SEGMENTS
from partitioner.execution.profiling.shares import parallel_share, share_out
from partitioner.execution.profiling.timing import Bundle, Round, time_rounds
from partitioner.execution.workload import Workload
from partitioner.graph.graph import Graph
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.runtimes import Runtime


@dataclass(frozen=True)
class Subject:
    """A model written for one target: whole, and then in `pieces`."""

    runtime: Runtime
    pieces: Plan
    bundles: list[Bundle]


def pieces_of(graph: Graph, runtime: Runtime) -> Plan:
    units = len(graph.operations) - sum(len(group) - 1 for group in graph.state_groups)
    return Plan.balanced(graph, min(MOST_SEGMENTS, max(1, units // 2)), runtime.name, seconds=0)


def write(work: Workload, runtime: Runtime) -> Subject:
    graph = work.model.graph
    with work.progress.part(0, 2):
        whole = write_unverified(work, Plan.whole(graph, runtime.name))
    pieces = pieces_of(graph, runtime)
    with work.progress.part(1, 2):
        return Subject(runtime, pieces, [whole, write_unverified(work, pieces)])


def measure(
    work: Workload, place: Place, subjects: Sequence[Subject], training: bool, seconds: float
) -> list[Profile]:
    """They are timed in turns, so that a change in the machine's speed favours none."""
    graph, seconds = work.model.graph, seconds * len(subjects)
    bundles = [bundle for subject in subjects for bundle in subject.bundles]
    rounds = [
        Round(bundles, work.feeds, seconds, training, is_paired=place.pairs),
        Round(bundles[::2], work.feeds, seconds / 4, training, is_threaded=True),
    ]
    # A language model's step says little about its arithmetic, which a prompt is bound by.
    rounds += [Round(bundles[::2], prompt.feeds(graph), seconds / 4)] if graph.decoder else []
    alone, threaded, *prompts = time_rounds(work, place, rounds)
    found = []
    for number, subject in enumerate(subjects):
        whole, pieces = alone[2 * number : 2 * number + 2]
        times, total = np.concatenate([whole, pieces]), whole[0, -1]
        gain = parallel_share(total, threaded[number][0, -1], place.cores)
        shared = partial(share_out, graph, subject.pieces, subject.runtime, work.batch_size)
        forward, call, per_byte = shared(times[:, 0])
        backward = None
        if training:
            both, call, per_byte = shared(times[:, 1])
            backward, per_byte = np.maximum(both - forward, 0).tolist(), per_byte / 2
        profile = Profile(forward.tolist(), backward, call, per_byte, gain, len(pieces), total)
        if prompts:
            long = prompts[0][number][0, 0]
            scale = prompt.arithmetic_scale(graph, subject.runtime, total, long, slice(None))
            profile = replace(profile, arithmetic_scale=scale)
        found.append(profile)
    return found
