"""Runs saved bundles. This runs in child processes that have never seen the unsplit model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory, summarise
from partitioner.plan import runtimes
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, save_arrays
from partitioner.runtime.engines import engine_class
from partitioner.runtime.framing import PeerGoneError
from partitioner.runtime.pipeline import Pipeline


def run_bundle(
    progress: Progress, folder: Path, feeds: Feeds, out: Path, modules: Sequence[str]
) -> None:
    progress.update(0, "Loading the stages")
    pipeline = Pipeline(folder, partial(engine_class, modules=modules))
    values = run_stages(pipeline, feeds)
    save_arrays(out, {port["name"]: values[port["id"]] for port in pipeline.manifest["outputs"]})


def run_stages(pipeline: Pipeline, feeds: Feeds, indices: Sequence[int] = ()) -> Feeds:
    """`indices` are the stages' places in the plan, where some are left out."""
    values = dict(feeds)
    for position, stage in enumerate(pipeline.manifest["stages"]):
        with blaming(indices[position] if indices else position, stage["target"]):
            pipeline.run_stage(position, values)
    return values


@contextmanager
def blaming(index: int, target: str) -> Iterator[None]:
    """Turn a runtime's exception into a failure of this stage."""
    try:
        yield
    except (StagecutError, PeerGoneError, OSError):
        raise
    except Exception as error:
        if is_out_of_memory(error) or is_disk_full(error):
            raise
        raise StagecutError(
            "stage_failed",
            f"Stage {index + 1} failed on {runtimes.get(target).label}: {summarise(error)} "
            "Check the inputs, or choose another target for it.",
            {"stage": index},
        ) from None
