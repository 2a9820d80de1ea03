"""The profile of a large model, from some of its segments, which are timed a few at a time.

Each is fed what the unsplit model gives at its boundary. One that is not timed takes the pace of
those of its kind.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from partitioner import limits
from partitioner.execution.bundle.cutting import cut_stages
from partitioner.execution.bundle.manifest import BUNDLE_VERSION, StageEntry, Wiring
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.profiling import prompt, shares
from partitioner.execution.profiling.places import Needs, Place
from partitioner.execution.profiling.repeats import Kind, find_kinds
from partitioner.execution.profiling.timing import Round, time_rounds
from partitioner.execution.workload import Workload
from partitioner.graph.columns import Floats
from partitioner.graph.fitting import describe_inputs, describe_outputs
from partitioner.graph.graph import Graph
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE
from partitioner.plan.plan import Plan
from partitioner.plan.profiles import Profile
from partitioner.plan.runtimes import Runtime
from partitioner.plan.target import CustomTarget
from partitioner.plan.wiring import WiredStage, wire
from partitioner.runtime.arrays import Feeds
from partitioner.targets.availability import require_supported
from partitioner.wording import byte_size, name_some


@dataclass(frozen=True)
class Excerpts:
    """`feeds` are those of the example, and of a language model also those of a prompt."""

    runtime: Runtime
    needs: Needs
    kinds: list[Kind]
    folder: Path
    stages: dict[range, WiredStage]
    entries: dict[range, StageEntry]
    feeds: list[Feeds]


def lack_of_room(work: Workload, runtime: Runtime, place: Place, training: bool) -> str | None:
    needs, room = Needs(work, runtime, training), place.room(runtime)
    kinds = [kind for kind in _kinds(work, runtime, needs, room) if kind.timed]
    sizes = [min(needs.of([each]) for each in kind.timed) for kind in kinds]
    fitting = [kind for kind, size in zip(kinds, sizes, strict=True) if size <= room]
    expected = shares.expected_seconds(work.model.graph, runtime, work.batch_size)
    if expected[_rows(fitting)].sum() >= expected.sum() / 2:
        return None
    return (
        f"Most of the model cannot be timed on {place.label}: a segment needs up to an estimated "
        f"{byte_size(round(max(sizes)))}, and there is room for {byte_size(round(room))}. Allow "
        "more memory, or use smaller batches."
    )


def _kinds(work: Workload, runtime: Runtime, needs: Needs, room: float) -> list[Kind]:
    graph, most = work.model.graph, max(1, needs.weights_within(room / 2))
    expected = shares.expected_seconds(graph, runtime, work.batch_size)
    return find_kinds(graph, expected, needs.weights, most)


def write(work: Workload, runtime: Runtime, places: Sequence[Place], training: bool) -> Excerpts:
    """Once for all the `places`, in segments that suit the smallest."""
    graph, folder, needs = work.model.graph, work.new_folder(), Needs(work, runtime, training)
    require_supported(graph, wire(graph, Plan.whole(graph, runtime.name)))
    rooms = [place.room(runtime) for place in places]
    kinds = _kinds(work, runtime, needs, min(rooms))
    timed = (each for kind in kinds for each in kind.timed if needs.of([each]) <= max(rooms))
    wanted = sorted(timed, key=lambda each: each.start)
    stages = {each: _stage(graph, each, number, runtime) for number, each in enumerate(wanted)}
    size = sum(graph.columns.weight_bytes[each].sum() for each in wanted)
    limits.require_space(folder, round(size), "Writing the segments")
    given = [work.feeds, *([prompt.feeds(graph)] if graph.decoder else [])]
    inner = tuple({k: None for s in stages.values() for k in s.inputs if k not in work.feeds})
    trials = [Trial(feeds, folder / f"{number}.npz", inner) for number, feeds in enumerate(given)]
    placed = dict.fromkeys(stages.values(), folder)
    cut = cut_stages(work.model, placed, trials if inner else [], work.feeds, work.progress)
    fed = [trial.feeds | {key: trial.expected(key) for key in inner} for trial in trials]
    entries = dict(zip(wanted, cut["entries"], strict=True))
    return Excerpts(runtime, needs, kinds, folder, stages, entries, fed)


def _rows(kinds: Sequence[Kind]) -> list[int]:
    return [row for kind in kinds for segment in kind.segments for row in segment]


def _stage(graph: Graph, segment: range, index: int, runtime: Runtime) -> WiredStage:
    parts = np.split(graph.columns.ids, [segment.start, segment.stop])
    target = CustomTarget(runtime.name, runtime.name)
    plan = Plan.from_placed(graph, [(part.tolist(), target) for part in parts if len(part)])
    return replace(wire(graph, plan)[int(segment.start > 0)], index=index)


def measure(
    work: Workload, place: Place, excerpts: Excerpts, training: bool, seconds: float
) -> Profile:
    graph, runtime, needs = work.model.graph, excerpts.runtime, excerpts.needs
    timed = [each for each in excerpts.stages if needs.of([each]) <= place.room(runtime)]
    is_paired = place.pairs and needs.of(timed) <= place.room(runtime, is_paired=True)
    groups, rounds = _grouped(timed, needs, place.room(runtime)), []
    timed, seconds = [each for group in groups for each in group], seconds / len(groups)
    for group in groups:
        bundles = [(excerpts.folder, _wiring(graph, [excerpts.entries[each] for each in group]))]
        example, *prompts = excerpts.feeds
        rounds += [
            Round(bundles, example, seconds, training, is_paired=is_paired),
            Round(bundles, example, seconds / 4, training, is_threaded=True),
            *(Round(bundles, feeds, seconds / 4) for feeds in prompts),
        ]
    found, disturbance = time_rounds(work, place, rounds)
    each_group = len(rounds) // len(groups)
    alone, threaded, *long = (
        np.concatenate([times for (times,) in found[first::each_group]])
        for first in range(each_group)
    )
    expected = shares.expected_seconds(graph, runtime, work.batch_size)
    stages = [excerpts.stages[each] for each in timed]
    overheads = shares.overheads(graph, stages, runtime, work.batch_size)

    def spread(times: Floats) -> Floats:
        own = dict(zip(timed, shares.computing(times, overheads), strict=True))
        return extrapolate(excerpts.kinds, own, expected)

    forward, last = spread(alone[:, 0]), spread(alone[:, -1])
    measured = [kind for kind in excerpts.kinds if not {*kind.timed}.isdisjoint(timed)]
    if left := [kind for kind in excerpts.kinds if kind.timed and kind not in measured]:
        rows = [row for row in _rows(left) if graph.columns.has_weights[row]] or _rows(left)
        work.progress.notice(
            f"There is no room on {place.label} to time {name_some([*graph.columns.ids[rows]])}. "
            "Those times are scaled from the rest."
        )
    scale = 1.0
    if long:
        rows = _rows(measured)
        step, whole_prompt = forward[rows].sum(), spread(long[0][:, 0])[rows].sum()
        scale = prompt.arithmetic_scale(graph, runtime, step, whole_prompt, np.array(rows))
    return Profile(
        forward.tolist(),
        np.maximum(last - forward, 0).tolist() if training else None,
        runtime.speed.call_seconds,
        COPY_SECONDS_PER_BYTE,
        shares.parallel_share(last.sum(), spread(threaded[:, -1]).sum(), place.cores),
        segments=sum(len(kind.segments) for kind in excerpts.kinds),
        total=float(last.sum()),
        arithmetic_scale=scale,
        timed_segments=len(timed),
        disturbance=disturbance,
    )


def extrapolate(kinds: Sequence[Kind], measured: dict[range, float], expected: Floats) -> Floats:
    """Each node's seconds. A kind of which none was measured takes the pace of all the rest."""
    pace: Floats = np.full(len(expected), np.nan)
    for kind in kinds:
        if timed := [each for each in kind.timed if each in measured]:
            seconds = sum(measured[each] for each in timed)
            pace[_rows([kind])] = seconds / expected[np.concatenate(timed)].sum()
    is_known = ~np.isnan(pace)
    pace[~is_known] = np.average(pace[is_known], weights=expected[is_known])
    return expected * pace


def _grouped(segments: Sequence[range], needs: Needs, room: float) -> list[list[range]]:
    """The fewest groups that fit. They are even, since a small one would lie in the caches."""
    by_size = sorted(segments, key=lambda each: -needs.of([each]))
    for count in range(1, len(segments) + 1):
        groups = [[each] for each in by_size[:count]]
        for each in by_size[count:]:
            min(groups, key=needs.of).append(each)
        if max(map(needs.of, groups)) <= room:
            break
    return [sorted(group, key=lambda each: each.start) for group in groups]


def _wiring(graph: Graph, entries: list[StageEntry]) -> Wiring:
    crossing = (key for entry in entries for key in (*entry["inputs"], *entry["outputs"]))
    return {
        "version": BUNDLE_VERSION,
        "model": {"name": graph.name, "format": graph.format},
        "inputs": describe_inputs(graph),
        "outputs": describe_outputs(graph),
        "stages": entries,
        "tensors": {key: graph.tensors[key].to_dict() for key in crossing},
    }
