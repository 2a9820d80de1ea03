"""Runs saved bundles. This runs in child processes that have never seen the unsplit model."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory, summarise
from partitioner.plan import runtimes
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.framing import PeerGoneError
from partitioner.runtime.pipeline import Pipeline


def run_stages(pipeline: Pipeline, feeds: Feeds) -> Feeds:
    values = dict(feeds)
    for index, stage in enumerate(pipeline.manifest["stages"]):
        with blaming(index, stage["target"]):
            pipeline.run_stage(index, values)
    return values


def blaming(index: int, target: str) -> AbstractContextManager[None]:
    """Turn a runtime's exception into a failure of this stage."""
    what = f"Stage {index + 1} failed on {runtimes.get(target).label}"
    remedy = "Check the inputs, or choose another target for it."
    passed_on = (StagecutError, PeerGoneError, OSError)
    return failing_as("stage_failed", what, remedy, index, passed_on)


@contextmanager
def failing_as(
    code: str,
    what: str,
    remedy: str,
    stage: int | None = None,
    passed_on: tuple[type[Exception], ...] = (),
) -> Iterator[None]:
    """A lack of memory or disk space is passed on too, as it has a remedy of its own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, passed_on) or is_out_of_memory(error) or is_disk_full(error):
            raise
        data = None if stage is None else {"stage": stage}
        raise StagecutError(code, f"{what}: {summarise(error)} {remedy}", data) from None
