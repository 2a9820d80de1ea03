"""Start a language model's bundles as rings of processes, and measure them side by side."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from partitioner.execution.benchmark.driver import Measurements
from partitioner.execution.benchmark.generation.driver import Talker, Timed, drive_streams
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.relay import relay_steps
from partitioner.execution.benchmark.generation.stage import serve_steps
from partitioner.execution.benchmark.measure import Contender, Measured, executor_of, stage_process
from partitioner.execution.benchmark.tally import StageRun
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.processes.task import Task
from partitioner.execution.serving.placing import place_stages
from partitioner.execution.serving.stages import ServedStage
from partitioner.plan.plan import Plan
from partitioner.progress import Progress
from partitioner.runtime.cores import available_cores
from partitioner.runtime.generation.rings import lanes_on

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
) -> list[Measured]:
    """The figures and stages are those of the last of `counts`, which are the load's if left out.

    An engine keeps its threads, so the stages start anew when the cores are shared out otherwise.
    """
    counts = counts or load.stream_counts
    timed: list[list[Timed]] = [[] for _ in contenders]
    stages: list[list[StageRun]] = []
    with progress.exclusive_cores():
        for _, group in groupby(counts, lambda n: [stages_at_once(c.plan, n) for c in contenders]):
            alike, done = list(group), len(timed[0])
            with progress.span(done / len(counts), (done + len(alike)) / len(counts)):
                found, stages = _run(progress, contenders, load, alike, seconds, live)
            timed = [[*earlier, *later] for earlier, later in zip(timed, found, strict=True)]
    return [Measured(*each) for each in zip(contenders, map(_figures, timed), stages, strict=True)]


def _run(
    progress: Progress,
    contenders: Sequence[Contender],
    load: Load,
    counts: list[int],
    seconds: float,
    live: bool,
) -> tuple[list[list[Timed]], list[list[StageRun]]]:
    with executor_of(contenders, progress) as executor:
        rings = [_ring(contender, load, counts[-1], executor) for contender in contenders]
        driving = Task(drive_streams, [talker for _, talker in rings], load, counts, seconds, live)
        processes = [process for own, _ in rings for process in own]
        *results, timed = executor.run([*processes, Process("The driver", driving)])
    return timed, [[results.pop(0) for _ in own] for own, _ in rings]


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
    return processes, Talker(contender.name, manifest, senders[0], receivers[-1], lanes, fills)


def _figures(timed: Sequence[Timed]) -> Measurements:
    alone, loaded = timed[0]["point"], timed[-1]["point"]
    return {
        "throughput": loaded["throughput"],
        "throughput_by_round": timed[-1]["throughput_by_round"],
        "latency_ms": alone["time_between_tokens_ms"],
        "loaded_latency_ms": loaded["time_between_tokens_ms"],
        "latencies_ms": timed[0]["gaps_ms"],
        "prompt_tokens_per_second": loaded["prompt_tokens_per_second"],
        "time_to_first_token_ms": loaded["time_to_first_token_ms"]["p50"],
        "by_streams": [each["point"] for each in timed],
    }
