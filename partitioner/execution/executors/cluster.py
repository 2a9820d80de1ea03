"""The Ray executor, as the caller sees it.

Ray's driver lives in a child process, the gateway. Ending that child, for whatever reason, makes
Ray remove the job's actors and its placement group.
"""

import importlib.util
import io
import itertools
import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.execution.executors.base import Process
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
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
    """A process whose task is packed, so that its node can put in its own ends and paths."""

    process: Process
    packed: bytes
    ends: tuple[PlannedEnd, ...]

    @classmethod
    def of(cls, process: Process) -> "Parcel":
        ends: list[PlannedEnd] = []

        class Packer(pickle.Pickler):
            def persistent_id(self, obj: Any) -> int | str | None:
                if isinstance(obj, PlannedEnd):
                    ends.append(obj)
                    return len(ends) - 1
                return str(obj.absolute()) if isinstance(obj, Path) else None

        Packer(packed := io.BytesIO()).dump(process.task)
        return cls(replace(process, task=Task(Progress.check)), packed.getvalue(), tuple(ends))

    def unpack(self, end_for: Callable[[PlannedEnd], End], place: Callable[[str], Path]) -> Process:
        ends = self.ends

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, pid: int | str) -> End | Path:
                return place(pid) if isinstance(pid, str) else end_for(ends[pid])

        return replace(self.process, task=Unpacker(io.BytesIO(self.packed)).load())


class RayExecutor:
    def __init__(self, address: str | None, progress: Progress) -> None:
        if not address or importlib.util.find_spec("ray") is None:
            raise StagecutError(
                "cluster_unavailable",
                "A stage names a Ray resource, which takes a cluster. Install the extra "
                "stagecut[cluster], join this machine to one, and set STAGECUT_RAY_ADDRESS.",
            )
        self._address, self._progress = address, progress
        self._numbers = itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The gateway has ended by now, and everything else with it."""

    def channel(self, capacity: int) -> tuple[Any, Any]:
        number = next(self._numbers)
        return PlannedEnd(number, capacity, True), PlannedEnd(number, capacity, False)

    def run(self, processes: Sequence[Process]) -> list[Any]:
        wanted = ("RAY_", "STAGECUT_RAY_", "STAGECUT_HANG_")
        settings = {name: value for name, value in os.environ.items() if name.startswith(wanted)}
        parcels = [Parcel.of(process) for process in processes]
        task = Task(gateway.run_on_cluster, self._address, settings, parcels)
        return call(self._progress, "The pipeline on the cluster", task)
