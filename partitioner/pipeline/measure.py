"""Start bundles as pipelines of pinned processes, and measure them side by side."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.bundle.manifest import Manifest, wired_stages
from partitioner.bundle.samples import Feeds
from partitioner.pipeline.driver import Feed
from partitioner.pipeline.ports import connect
from partitioner.plan.wiring import links
from partitioner.processes.children import Children
from partitioner.progress import Progress


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    folder: Path
    manifest: Manifest
    cores: list[list[int]]


def measure(
    contenders: Sequence[Contender],
    feeds: Feeds,
    batch_size: int,
    seconds: float,
    modules: Sequence[str],
    progress: Progress,
) -> dict[str, dict[str, Any]]:
    """Each contender's measurements by name, with those of its stages under `stages`."""
    with progress.exclusive_cores(), Children(progress) as children:
        stages, pipelines = {}, []
        with ExitStack() as channels:
            for contender in contenders:
                manifest, count = contender.manifest, len(contender.cores)
                wiring = links(wired_stages(manifest), [port["id"] for port in manifest["outputs"]])
                # A batch for each stage and one waiting: no stage starves, and no send blocks.
                ends = connect(wiring, count, count + 1, channels)
                pipelines.append(Feed(contender.name, ends[None], count + 1))
                shared = {"folder": contender.folder, "manifest": manifest, "modules": modules}
                stages[contender.name] = [
                    children.start(
                        f"Stage {index + 1} of {contender.label}",
                        "partitioner.pipeline.serving:serve_stage",
                        {**shared, "index": index, "ends": ends[index]},
                        cores=cores,
                    )
                    for index, cores in enumerate(contender.cores)
                ]
            driver = children.start(
                "The benchmark's driver",
                "partitioner.pipeline.driver:drive",
                {
                    "pipelines": pipelines,
                    "feeds": feeds,
                    "batch_size": batch_size,
                    "seconds": seconds,
                },
            )
        children.wait()
    return {
        name: {**driver.result[name], "stages": [child.result for child in members]}
        for name, members in stages.items()
    }
