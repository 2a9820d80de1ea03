"""Start bundles as pipelines of pinned processes, and measure them side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from partitioner.execution.benchmark.driver import Feed, Measurements, drive
from partitioner.execution.benchmark.stage import StageRun, serve_stage
from partitioner.execution.bundle.manifest import Wiring, machine_of, wired_stages
from partitioner.execution.bundle.verification import Verification
from partitioner.execution.executors import executor_for
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.ports import Ends, connect
from partitioner.execution.processes.task import Task
from partitioner.plan.machine import Machine
from partitioner.plan.wiring import links
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds


class Measured(Measurements):
    stages: list[StageRun]


@dataclass(frozen=True)
class Contender:
    """Each lane is one copy of the pipeline, given as its stages' cores. `window` batches are in
    flight on each at full load."""

    name: str
    label: str
    folder: Path
    manifest: Wiring
    lanes: list[list[list[int]]]
    window: int
    loads: Sequence[float] = ()
    verification: Verification | None = None

    @property
    def machines(self) -> list[Machine]:
        return [machine_of(stage) for stage in self.manifest["stages"]]

    @property
    def target(self) -> str:
        return self.manifest["stages"][0]["target"]


def measure(
    contenders: Sequence[Contender],
    feeds: Feeds,
    batch_size: int,
    seconds: float,
    modules: Sequence[str],
    progress: Progress,
    live: bool = True,
) -> dict[str, Measured]:
    """Each contender's measurements by name, with those of its processes under `stages`."""
    resources = [machine.resource for contender in contenders for machine in contender.machines]
    with progress.exclusive_cores(), executor_for(resources, progress) as executor:
        processes: list[Process] = []
        pipelines = []
        for contender in contenders:
            lanes = [_lane(contender, shares, modules, executor) for shares in contender.lanes]
            processes += [process for stages, _ in lanes for process in stages]
            pipelines.append(Feed(contender.name, [ends for _, ends in lanes], contender.window))
        driver = Process("The driver", Task(drive, pipelines, feeds, batch_size, seconds, live))
        *results, driven = executor.run([*processes, driver])
    measured: dict[str, Measured] = {c.name: driven[c.name] | {"stages": []} for c in contenders}
    for process, result in zip(processes, results, strict=True):
        measured[process.group]["stages"].append(result)
    return measured


def _lane(
    contender: Contender, shares: list[list[int]], modules: Sequence[str], executor: Executor
) -> tuple[list[Process], Ends]:
    """The processes of one copy of the pipeline, and the caller's ends."""
    manifest, folder = contender.manifest, contender.folder
    wiring = links(wired_stages(manifest), [port["id"] for port in manifest["outputs"]])
    # Channels hold a whole window, so no send ever blocks.
    ends = connect(wiring, len(shares), contender.window, executor.channel)
    processes = [
        Process(
            f"Stage {index + 1} of {contender.label}",
            Task(serve_stage, folder, manifest, index, ends[index], modules).using(
                manifest["stages"][index]["engine"]
            ),
            cores=shares[index],
            group=contender.name,
            load=contender.loads[index] if contender.loads else 1.0,
            threads=machine.threads,
            memory_limit=machine.memory_limit,
            resource=machine.resource,
            files=list(folder.glob(f"stage_{index + 1}[._]*")),
        )
        for index, machine in enumerate(contender.machines)
    ]
    return processes, ends[None]
