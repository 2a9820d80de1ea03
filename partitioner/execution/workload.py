"""A model with one batch of inputs, as benchmarks and profiles time it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from partitioner.execution.model import Model
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds


@dataclass(frozen=True)
class Workload:
    model: Model
    feeds: Feeds
    batch_size: int
    progress: Progress
    scratch: Path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


@contextmanager
def workload(model: Model, feeds: Feeds, batch_size: int, progress: Progress) -> Iterator[Workload]:
    """The stages that are written for it go with it."""
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        yield Workload(model, feeds, batch_size, progress, Path(scratch))
