"""Start bundles as pipelines of pinned processes, and measure them side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from partitioner.errors import StagecutError
from partitioner.execution.benchmark.driver import Feed, Measurements, drive
from partitioner.execution.benchmark.relay import relay_stage
from partitioner.execution.benchmark.stage import serve_stage
from partitioner.execution.benchmark.tally import StageRun
from partitioner.execution.bundle.manifest import Wiring, machine_of, wired_stages
from partitioner.execution.bundle.verification import Verification
from partitioner.execution.channels import Ends, connect
from partitioner.execution.executors import executor_for
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.processes.task import Task
from partitioner.execution.serving.placing import place_stages
from partitioner.execution.serving.stages import ServedStage
from partitioner.execution.workload import Workload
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
    work: Workload, contenders: Sequence[Contender], seconds: float, live: bool = True
) -> list[Measured]:
    """With `live`, each round is also reported as a metric."""
    progress = work.progress
    with progress.exclusive_cores(), executor_of(contenders, progress) as executor:
        processes: list[Process] = []
        pipelines = []
        for contender in contenders:
            lanes = [_lane(work, contender, shares, executor) for shares in contender.lanes]
            processes += [process for stages, _ in lanes for process in stages]
            pipelines.append(Feed(contender.name, [ends for _, ends in lanes], contender.window))
        driving = Task(drive, pipelines, work.feeds, work.batch_size, seconds, live)
        *results, figures = executor.run([*processes, Process("The driver", driving)])
    measured = {c.name: Measured(c, figures[c.name], []) for c in contenders}
    for process, result in zip(processes, results, strict=True):
        measured[process.group].stages.append(result)
    return list(measured.values())


def executor_of(contenders: Sequence[Contender], progress: Progress) -> Executor:
    """A stage on a joined machine has its relay on this one."""
    machines = [stage.machine for contender in contenders for stage in contender.plan.stages]
    return executor_for([machine for machine in machines if machine.resource], progress)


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
