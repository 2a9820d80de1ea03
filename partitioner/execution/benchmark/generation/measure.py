"""Start a language model's bundles as rings of processes, and measure them side by side."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby

from partitioner.execution.benchmark.driver import FEWEST_ROUNDS, ROUND_SECONDS, Measurements
from partitioner.execution.benchmark.generation.driver import Client, Talker
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.relay import relay_steps
from partitioner.execution.benchmark.generation.ring import TOKENS, TRACED, UNTIMED
from partitioner.execution.benchmark.generation.stage import serve_steps
from partitioner.execution.benchmark.measure import Contender, Measured, stage_process
from partitioner.execution.benchmark.runner import Runner, Track
from partitioner.execution.benchmark.tally import StageRun
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.processes.task import Task
from partitioner.execution.serving.placing import place_stages
from partitioner.execution.serving.stages import ServedStage
from partitioner.plan.plan import Plan
from partitioner.progress import Progress
from partitioner.runtime.cores import available_cores
from partitioner.runtime.generation.rings import lanes_on
from partitioner.wording import plural

# A socket holds a few hundred notes of free slots, and a receiver must never wait to leave one.
_MOST_CAPACITY = 64


def stages_at_once(plan: Plan, streams: int) -> int:
    """As in a bundle's generator, unless each stage has a machine or cores of its own."""
    cores, count = len(available_cores()), len(plan.stages)
    has_own_cores = sum(stage.machine.threads or cores for stage in plan.stages) <= cores
    return (
        min(streams, count)
        if has_own_cores or _is_spread(plan)
        else lanes_on(cores, count, streams)
    )


def _is_spread(plan: Plan) -> bool:
    return any(stage.machine.is_remote or stage.machine.is_emulated for stage in plan.stages)


def measure_streams(
    progress: Progress,
    contenders: Sequence[Contender],
    load: Load,
    seconds: float,
    counts: Sequence[int] = (),
    live: bool = True,
    track: Track | None = None,
) -> list[Measured]:
    """The figures and stages are those of the last of `counts`, which are the load's if left out.

    That count comes first, for those that are on `track` already. An engine keeps its threads, so
    the stages start anew when the cores are shared out otherwise.
    """
    counts = counts or load.stream_counts
    timed: list[list[Measurements]] = []
    stages: list[list[StageRun]] = []
    groups = groupby(reversed(counts), lambda n: [stages_at_once(c.plan, n) for c in contenders])
    with nullcontext(track) if track else Track(progress) as held:
        for _, group in groups:
            alike, done = list(group), len(timed)
            try:
                with progress.span(done / len(counts), (done + len(alike)) / len(counts)):
                    found, ran = _run(held, contenders, load, alike, seconds, live)
            finally:
                held.clear()
            timed, stages = timed + found, stages or ran
    figures = map(_figures, zip(*reversed(timed), strict=True))
    return [Measured(*each) for each in zip(contenders, figures, stages, strict=True)]


def _run(
    track: Track,
    contenders: Sequence[Contender],
    load: Load,
    counts: list[int],
    seconds: float,
    live: bool,
) -> tuple[list[list[Measurements]], list[list[StageRun]]]:
    """The figures at each count of streams, and the stages, which count only the first of those."""
    progress, timed = track.progress, []
    progress.update(0, "Loading the stages")
    runners = [(each, runner_of(track, each, load, counts[0])) for each in contenders]
    share = 0.7 if load.needs_filling and counts[0] == load.streams else 1
    for number, streams in enumerate(counts):
        with progress.span(0, share), progress.part(number, len(counts)):
            budget = seconds if streams == load.streams else seconds / 3
            _take_turns(progress, runners, streams, budget, not number, live)
        timed.append([runner.ask(Client.timed, streams) for _, runner in runners])
    with progress.span(share, 1):
        for _, runner in runners:
            runner.ask(Client.stop)
    return timed, [runner.finish() for _, runner in runners]


def _take_turns(
    progress: Progress,
    runners: Sequence[tuple[Contender, Runner[Client]]],
    streams: int,
    seconds: float,
    is_counted: bool,
    live: bool,
) -> None:
    what = plural(streams, "stream")
    progress.update(0, f"Warming up with {what}")
    longest = max(ROUND_SECONDS, *(runner.ask(Client.warm_up, streams) for _, runner in runners))
    rounds = max(FEWEST_ROUNDS, round(seconds / longest))
    for number in range(1, rounds + 1):
        progress.update(number / (rounds + 1), f"Measuring {what}, round {number} of {rounds}")
        mode = (TRACED if number == rounds else TOKENS) if is_counted else UNTIMED
        for each, runner in runners:
            rate = runner.ask(Client.talk, streams, seconds / rounds * each.time_share, mode)
            if live:
                progress.metric(series=each.name, round=number, throughput=rate, streams=streams)


def runner_of(track: Track, contender: Contender, load: Load, streams: int) -> Runner[Client]:
    def layout(executor: Executor) -> tuple[list[Process], Callable[[Progress], Client]]:
        processes, talker = _ring(contender, load, streams, executor)
        return processes, partial(Client, talker, load)

    start = partial(Runner, track.progress, contender.plan, contender.label, layout)
    return track.runner(contender.key, start)


def _ring(
    contender: Contender, load: Load, streams: int, executor: Executor
) -> tuple[list[Process], Talker]:
    manifest, count = contender.manifest, len(contender.plan.stages)
    lanes = stages_at_once(contender.plan, streams)
    # Stages that take turns go to whichever cores are free.
    is_pinned = lanes == count or (lanes > 1 and _is_spread(contender.plan))
    capacity = min(streams * lanes + 1, _MOST_CAPACITY)
    senders, receivers = zip(*(executor.channel(capacity) for _ in range(count + 1)), strict=True)
    processes, places = [], place_stages(manifest, streams, here=False)[0]
    for index, place in enumerate(places):
        ends, sharing = (receivers[index], senders[index + 1]), 1 if is_pinned else lanes
        task = Task(serve_steps, contender.folder, manifest, index, *ends, load, sharing)
        if place.machine.machine_name:
            sizes = place.threads, load.context, load.streams
            task = Task(relay_steps, ServedStage(contender.folder, manifest, index, *sizes), *ends)
        process = stage_process(contender, index, task, contender.lanes[0][index])
        if not is_pinned:
            process = replace(process, cores=available_cores(), group=process.label)
        processes.append(process)
    fills = load.needs_filling and streams == load.streams and contender.verification is not None
    return processes, Talker(manifest, senders[0], receivers[-1], lanes, fills, contender.slowdown)


def _figures(timed: Sequence[Measurements]) -> Measurements:
    """From the fewest streams to the most."""
    return {
        **timed[-1],
        "latency_ms": timed[0]["latency_ms"],
        "latencies_ms": timed[0]["latencies_ms"],
        "by_streams": [point for each in timed for point in each["by_streams"]],
    }
