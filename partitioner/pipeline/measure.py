"""Start bundles as pipelines of pinned processes, and measure them side by side."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.bundle.manifest import Manifest, wired_stages
from partitioner.bundle.samples import Feeds
from partitioner.pipeline.driver import Feed
from partitioner.pipeline.ports import Ends, connect
from partitioner.plan.wiring import links
from partitioner.processes.children import Child, Children
from partitioner.progress import Progress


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
    with progress.exclusive_cores(), Children(progress) as children:
        stages: dict[str, list[Child]] = {contender.name: [] for contender in contenders}

        def start_lane(contender: Contender, shares: list[list[int]], channels: ExitStack) -> Ends:
            manifest = contender.manifest
            wiring = links(wired_stages(manifest), [port["id"] for port in manifest["outputs"]])
            # Channels hold a whole window, so no send ever blocks.
            ends = connect(wiring, len(shares), contender.window, channels)
            shared = {"folder": contender.folder, "manifest": manifest, "modules": modules}
            stages[contender.name] += [
                children.start(
                    f"Stage {index + 1} of {contender.label}",
                    "partitioner.pipeline.serving:serve_stage",
                    {**shared, "index": index, "ends": ends[index]},
                    cores=cores,
                )
                for index, cores in enumerate(shares)
            ]
            return ends[None]

        with ExitStack() as channels:
            pipelines = [
                Feed(c.name, [start_lane(c, shares, channels) for shares in c.lanes], c.window)
                for c in contenders
            ]
            arguments = {"feeds": feeds, "batch_size": batch_size, "seconds": seconds, "live": live}
            task = "partitioner.pipeline.driver:drive"
            driver = children.start("The driver", task, {"pipelines": pipelines, **arguments})
        children.wait()
    return {
        name: {**driver.result[name], "stages": [child.result for child in members]}
        for name, members in stages.items()
    }
