"""What every executor provides."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.execution.processes.children import Children
from partitioner.execution.processes.task import Task
from partitioner.runtime.channel import End


@dataclass(frozen=True)
class Process:
    """One process of a pipeline. Its task holds its channel ends and paths, at any depth.

    `cores` are for a pipeline that stays on this machine. One that does not shares out each
    node's cores by `load`, among the processes of the same `group`. `files` are what the process
    reads, and must reach its node; any other path there is an empty place to write.
    """

    label: str
    task: Task[Any]
    cores: Sequence[int] | None = None
    group: str = ""
    load: float = 1.0
    threads: int | None = None
    memory_limit: int | None = None
    resource: str | None = None
    files: Sequence[Path] = ()


class Executor(ExitStack[None]):
    @abstractmethod
    def channel(self, capacity: int) -> tuple[End, End]:
        """The sending and the receiving end, each for the arguments of one process."""

    @abstractmethod
    def start(self, children: Children, processes: Sequence[Process]) -> Callable[[], list[Any]]:
        """For a caller that waits for `children` itself. Gives what then reads the results."""

    @abstractmethod
    def run(self, processes: Sequence[Process]) -> list[Any]:
        """Every process's result. When one fails, all are ended and its failure is raised."""
