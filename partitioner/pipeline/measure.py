"""Start bundles as pipelines of pinned processes, and measure them side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.bundle.manifest import Manifest, placement_of, wired_stages
from partitioner.bundle.samples import Feeds
from partitioner.pipeline.driver import Feed
from partitioner.pipeline.executors import executor_for
from partitioner.pipeline.executors.base import Executor, Process
from partitioner.pipeline.ports import Ends, connect
from partitioner.plan.wiring import links
from partitioner.progress import Progress
from partitioner.targets.custom import CustomTarget


@dataclass(frozen=True)
class Contender:
    """Each lane is one copy of the pipeline, given as its stages' cores. `window` batches are in
    flight on each at full load."""

    name: str
    label: str
    folder: Path
    manifest: Manifest
    lanes: list[list[list[int]]]
    window: int
    loads: Sequence[float] = ()

    @property
    def placements(self) -> list[CustomTarget]:
        return [placement_of(stage) for stage in self.manifest["stages"]]

    @property
    def target(self) -> str:
        return str(self.manifest["stages"][0]["target"])


def measure(
    contenders: Sequence[Contender],
    feeds: Feeds,
    batch_size: int,
    seconds: float,
    modules: Sequence[str],
    progress: Progress,
    live: bool = True,
) -> dict[str, dict[str, Any]]:
    """Each contender's measurements by name, with those of its processes under `stages`."""
    resources = [own.resource for contender in contenders for own in contender.placements]
    with progress.exclusive_cores(), executor_for(resources, progress) as executor:
        processes: list[Process] = []
        pipelines = []
        for contender in contenders:
            lanes = [_lane(contender, shares, modules, executor) for shares in contender.lanes]
            processes += [process for stages, _ in lanes for process in stages]
            pipelines.append(Feed(contender.name, [ends for _, ends in lanes], contender.window))
        arguments = {"feeds": feeds, "batch_size": batch_size, "seconds": seconds, "live": live}
        task = "partitioner.pipeline.driver:drive"
        driver = Process("The driver", task, {"pipelines": pipelines, **arguments})
        *results, driven = executor.run([*processes, driver])
    pairs = list(zip(processes, results, strict=True))
    return {
        c.name: {**driven[c.name], "stages": [own for p, own in pairs if p.group == c.name]}
        for c in contenders
    }


def _lane(
    contender: Contender, shares: list[list[int]], modules: Sequence[str], executor: Executor
) -> tuple[list[Process], Ends]:
    """The processes of one copy of the pipeline, and the caller's ends."""
    manifest, folder = contender.manifest, contender.folder
    wiring = links(wired_stages(manifest), [port["id"] for port in manifest["outputs"]])
    # Channels hold a whole window, so no send ever blocks.
    ends = connect(wiring, len(shares), contender.window, executor.channel)
    shared = {"folder": folder, "manifest": manifest, "modules": modules}
    processes = [
        Process(
            f"Stage {index + 1} of {contender.label}",
            "partitioner.pipeline.serving:serve_stage",
            {**shared, "index": index, "ends": ends[index]},
            cores=shares[index],
            group=contender.name,
            load=contender.loads[index] if contender.loads else 1.0,
            threads=placement.threads,
            memory_limit=placement.memory_limit,
            resource=placement.resource,
            files=list(folder.glob(f"stage_{index + 1}[._]*")),
        )
        for index, placement in enumerate(contender.placements)
    ]
    return processes, ends[None]
