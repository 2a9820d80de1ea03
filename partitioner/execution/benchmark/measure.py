"""Start bundles as pipelines of pinned processes, and measure them side by side."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.execution.benchmark.driver import (
    BASELINE_SHARE,
    FEWEST_ROUNDS,
    ROUND_SECONDS,
    Client,
    Feed,
    Measurements,
)
from partitioner.execution.benchmark.relay import relay_stage
from partitioner.execution.benchmark.runner import Runner, Track
from partitioner.execution.benchmark.stage import serve_stage
from partitioner.execution.benchmark.tally import StageRun
from partitioner.execution.bundle.manifest import Wiring, machine_of, wired_stages
from partitioner.execution.bundle.verification import Verification
from partitioner.execution.channels import Ends, connect
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.processes.task import Task
from partitioner.execution.serving.placing import place_stages
from partitioner.execution.serving.stages import ServedStage
from partitioner.execution.workload import Workload
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import links
from partitioner.progress import Progress


@dataclass(frozen=True)
class Contender:
    """Each lane is one copy of the pipeline, given as its stages' cores. `window` batches are in
    flight on each at full load."""

    name: str
    label: str
    plan: Plan
    folder: Path
    manifest: Wiring
    lanes: list[list[list[int]]]
    window: int
    loads: Sequence[float] = ()
    verification: Verification | None = None
    notes: Sequence[str] = ()

    @property
    def target(self) -> str:
        return self.manifest["stages"][0]["target"]

    @property
    def key(self) -> Hashable:
        """The same under any name."""
        return self.folder, len(self.lanes)

    @property
    def needs_tensorflow(self) -> bool:
        return any(runtimes.get(stage["target"]).trains for stage in self.manifest["stages"])

    @property
    def time_share(self) -> float:
        """A baseline, which is not verified, needs less time than a plan."""
        return 1.0 if self.verification else BASELINE_SHARE

    @property
    def slowdown(self) -> float | None:
        """None on a cluster, whose own processes would pass for other programs."""
        machines = [stage.machine for stage in self.plan.stages]
        return None if any(m.resource for m in machines) else max(m.slowdown for m in machines)

    def is_named_in(self, error: StagecutError) -> bool:
        """A process's failure starts with its label."""
        return f" of {self.label} " in error.detail


@dataclass(frozen=True)
class Measured:
    """`stages` are what the contender's processes say of themselves. It `took_turns` with the
    first contender, unless memory kept them apart."""

    contender: Contender
    figures: Measurements
    stages: list[StageRun]
    took_turns: bool = True


def measure(
    work: Workload,
    contenders: Sequence[Contender],
    seconds: float,
    live: bool = True,
    track: Track | None = None,
) -> list[Measured]:
    """They take turns in short rounds, so that a change in the machine's speed hits them alike.

    With `live`, each round is also reported as a metric. Those on `track` are not started again.
    """
    progress, rounds = work.progress, max(FEWEST_ROUNDS, round(seconds / ROUND_SECONDS))
    with nullcontext(track) if track else Track(progress) as held:
        try:
            progress.update(0, "Loading and warming up the stages")
            runners = [(each, runner_of(work, held, each)) for each in contenders]
            for _, runner in runners:
                runner.wait_until_ready()
            for number in range(1, rounds + 1):
                progress.update((number - 1) / rounds, f"Measuring, round {number} of {rounds}")
                for each, runner in runners:
                    turn = seconds / rounds * each.time_share
                    throughput = runner.ask(Client.round, turn, number == rounds)
                    if live:
                        progress.metric(series=each.name, round=number, throughput=throughput)
            return [Measured(c, runner.ask(Client.stop), runner.finish()) for c, runner in runners]
        finally:
            held.clear()


def runner_of(work: Workload, track: Track, contender: Contender) -> Runner[Client]:
    def layout(executor: Executor) -> tuple[list[Process], Callable[[Progress], Client]]:
        lanes = [_lane(work, contender, shares, executor) for shares in contender.lanes]
        ends = [own for _, own in lanes]
        feed = Feed(ends, contender.window, work.feeds, work.batch_size, contender.slowdown)
        return [process for stages, _ in lanes for process in stages], partial(Client, feed)

    start = partial(Runner, track.progress, contender.plan, contender.label, layout)
    return track.runner(contender.key, start)


def _lane(
    work: Workload, contender: Contender, shares: list[list[int]], executor: Executor
) -> tuple[list[Process], Ends]:
    """The processes of one copy of the pipeline, and the caller's ends."""
    manifest, graph = contender.manifest, work.model.graph
    # A language model that is called, and does not generate, is fed its caches.
    kept = set() if graph.decoder else graph.state_tensors
    wiring = [
        replace(link, tensors=tuple(key for key in link.tensors if key not in kept))
        for link in links(wired_stages(manifest), [port["id"] for port in manifest["outputs"]])
    ]
    # Channels hold a whole window, so no send ever blocks.
    ends = connect(wiring, len(shares), contender.window, executor.channel)
    processes, modules = [], work.model.source.modules
    for index, stage in enumerate(manifest["stages"]):
        state = {key: work.feeds[key] for key in stage["inputs"] if key in kept}
        task = Task(serve_stage, contender.folder, manifest, index, ends[index], modules, state)
        if machine_of(stage).machine_name:
            threads = place_stages(manifest, None, here=False)[0][index].threads
            served = ServedStage(contender.folder, manifest, index, threads, modules=modules)
            task = Task(relay_stage, served, ends[index], state)
        processes.append(stage_process(contender, index, task, shares[index]))
    return processes, ends[None]


def stage_process(
    contender: Contender, index: int, task: Task[StageRun], cores: list[int]
) -> Process:
    stage = contender.manifest["stages"][index]
    machine, label = machine_of(stage), f"Stage {index + 1} of {contender.label}"
    if name := machine.machine_name:
        return Process(f"{label} on the machine '{name}'", task, group=contender.name)
    return Process(
        label,
        task.using(stage["engine"]),
        cores=cores,
        group=contender.name,
        load=contender.loads[index] if contender.loads else 1.0,
        threads=machine.threads,
        memory_limit=machine.memory_limit,
        resource=machine.resource,
        files=list(contender.folder.glob(f"stage_{index + 1}[._]*")),
    )
