"""The Ray executor, as the caller sees it.

Ray's driver lives in a child process, the gateway. Ending that child, for whatever reason, makes
Ray remove the job's actors and its placement group.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from partitioner.deferred import Deferred
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.machines.access import Access
from partitioner.execution.processes.children import Children
from partitioner.execution.processes.pickling import pack, unpack
from partitioner.execution.processes.task import CLUSTER, Task
from partitioner.progress import Progress
from partitioner.runtime.channel import End

if TYPE_CHECKING:
    from partitioner.execution.executors import gateway
else:
    gateway = Deferred("partitioner.execution.executors.gateway")


@dataclass(frozen=True)
class PlannedEnd:
    """Stands for an end until it is known which nodes the channel joins."""

    channel: int
    capacity: int
    sends: bool


@dataclass(frozen=True)
class Parcel:
    """A packed process, into which its node puts its own ends and paths, and what places it."""

    label: str
    group: str
    resource: str | None
    files: Sequence[Path]
    ends: list[PlannedEnd]
    packed: bytes

    @classmethod
    def of(cls, process: Process) -> "Parcel":
        ends: list[PlannedEnd] = []

        def stand_in(part: object) -> int | str | None:
            if isinstance(part, PlannedEnd):
                ends.append(part)
                return len(ends) - 1
            return str(part.absolute()) if isinstance(part, Path) else None

        packed = pack(process, stand_in)
        return cls(process.label, process.group, process.resource, process.files, ends, packed)

    def unpack(self, opened: Mapping[PlannedEnd, End], place: Callable[[str], Path]) -> Process:
        def restore(stand_in: int | str) -> End | Path:
            return place(stand_in) if isinstance(stand_in, str) else opened[self.ends[stand_in]]

        return cast(Process, unpack(self.packed, restore))


class RayExecutor(Executor):
    def __init__(self, cluster: Access, progress: Progress) -> None:
        super().__init__()
        self._cluster, self._progress = cluster, progress
        self._numbers = itertools.count()

    def channel(self, capacity: int) -> tuple[Any, Any]:
        number = next(self._numbers)
        return PlannedEnd(number, capacity, True), PlannedEnd(number, capacity, False)

    def start(self, children: Children, processes: Sequence[Process]) -> Callable[[], list[Any]]:
        parcels = [Parcel.of(process) for process in processes]
        task = Task(gateway.run_on_cluster, self._cluster, parcels).using(CLUSTER)
        child = children.start("The pipeline on the cluster", task)
        return lambda: list(child.result)

    def run(self, processes: Sequence[Process]) -> list[Any]:
        with Children(self._progress) as children:
            results = self.start(children, processes)
            children.wait()
        return results()
