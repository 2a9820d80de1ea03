"""All processes on this machine, with tensors in shared memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

from partitioner.execution.executors.base import Process
from partitioner.execution.processes.children import Children
from partitioner.progress import Progress
from partitioner.runtime.channel import End, open_channel


class LocalExecutor:
    def __init__(self, progress: Progress, clock_offset: float | None = None) -> None:
        """With a `clock_offset`, this is one node of several, and the others may do the talking."""
        self._progress, self._clock_offset = progress, clock_offset
        self._channels = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channels.close()

    def channel(self, capacity: int) -> tuple[End, End]:
        return open_channel(capacity, self._channels)

    def run(self, processes: Sequence[Process]) -> list[Any]:
        with Children(self._progress) as children:
            # Once only the children hold the channels, each sees at once when a neighbour ends.
            with self._channels:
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
            children.wait(silence_counts=self._clock_offset is None)
        return [child.result for child in started]
