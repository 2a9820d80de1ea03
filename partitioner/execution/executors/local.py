"""All processes on this machine, with tensors in shared memory."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.processes.children import Children
from partitioner.progress import Progress
from partitioner.runtime.channel import End, open_channel


class LocalExecutor(Executor):
    def __init__(self, progress: Progress, clock_offset: float | None = None) -> None:
        """With a `clock_offset`, this is one node of several, and the others may do the talking."""
        super().__init__()
        self._progress, self._clock_offset = progress, clock_offset

    def channel(self, capacity: int) -> tuple[End, End]:
        return open_channel(capacity, self)

    def start(self, children: Children, processes: Sequence[Process]) -> Callable[[], list[Any]]:
        # Once only the children hold the channels, each sees at once when a neighbour ends.
        with closing(self):
            started = [
                children.start(
                    process.label,
                    process.task,
                    cores=process.cores,
                    memory_limit=process.memory_limit,
                    clock_offset=self._clock_offset or 0.0,
                )
                for process in processes
            ]
        return lambda: [child.result for child in started]

    def run(self, processes: Sequence[Process]) -> list[Any]:
        with Children(self._progress) as children:
            results = self.start(children, processes)
            children.wait(silence_counts=self._clock_offset is None)
        return results()
