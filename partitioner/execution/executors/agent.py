"""The Ray actor on each node. It runs that node's processes with the local executor."""

import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError, summarise
from partitioner.execution.cores import share_cores
from partitioner.execution.executors.base import Process
from partitioner.execution.executors.bridge import Address, Bridge
from partitioner.execution.executors.cluster import Parcel, PlannedEnd
from partitioner.execution.executors.local import LocalExecutor
from partitioner.execution.machines.certificates import Identity
from partitioner.execution.processes import launcher
from partitioner.progress import Progress
from partitioner.runtime.channel import End
from partitioner.runtime.cores import available_cores

_SWEEP = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


class _Queued(Progress):
    def __init__(self) -> None:
        super().__init__()
        self.events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()

    def emit(self, kind: str, data: Any) -> None:
        self.events.put((kind, data))


class Agent:
    def __init__(self) -> None:
        self._progress = _Queued()
        tempfile.tempdir = tempfile.mkdtemp(prefix="stagecut-node-")
        self._folder = Path(tempfile.tempdir)
        # Ray ends an actor without warning, so another process clears up after it.
        self._sweeper = subprocess.Popen(
            [sys.executable, "-c", _SWEEP, self._folder],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    def listen(self, host: str, identity: Identity, is_home: bool) -> Address:
        self._is_home, self._bridge = is_home, Bridge(host, identity)
        return self._bridge.address

    def now(self) -> float:
        return time.monotonic()

    def append(self, name: str, chunk: bytes) -> None:
        path = self._place(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(chunk)

    def _place(self, name: str) -> Path:
        return Path(name) if self._is_home else self._folder / name.lstrip("/")

    def start(
        self,
        parcels: Sequence[Parcel],
        readers: Mapping[int, Address],
        spread: Collection[str],
        clock_offset: float,
    ) -> None:
        executor = LocalExecutor(self._progress, clock_offset)
        local_ends = {end for parcel in parcels for end in parcel.ends}
        opened: dict[PlannedEnd, End] = {}
        for number, capacity in {(end.channel, end.capacity) for end in local_ends}:
            sender, receiver = (PlannedEnd(number, capacity, sends) for sends in (True, False))
            opened[sender], opened[receiver] = executor.channel(capacity)
            if receiver not in local_ends:
                self._bridge.send_away(number, opened[receiver], readers[number])
            elif sender not in local_ends:
                self._bridge.expect(number, opened[sender])
        processes = [parcel.unpack(opened, self._place) for parcel in parcels]
        work = (executor, _on_own_cores(processes, spread))
        threading.Thread(target=self._run, args=work, daemon=True).start()

    def _run(self, executor: LocalExecutor, processes: list[Process]) -> None:
        try:
            with executor:
                self._progress.emit("results", executor.run(processes))
        except StagecutError as error:
            self._progress.emit("error", error.to_dict())
        except Exception as error:
            detail = f"The node {self._bridge.address[0]} failed: {summarise(error)}"
            self._progress.emit("error", StagecutError("process_failed", detail).to_dict())

    def poll(self, lease_seconds: float) -> list[tuple[str, Any]]:
        launcher.renew_lease(lease_seconds)
        events = self._progress.events
        return [events.get() for _ in range(events.qsize())]


def _on_own_cores(processes: list[Process], spread: Collection[str]) -> list[Process]:
    for group in spread:
        members = [n for n, process in enumerate(processes) if process.group == group]
        loads = [processes[n].load for n in members]
        wanted = [processes[n].threads for n in members]
        for n, cores in zip(members, share_cores(loads, available_cores(), wanted), strict=True):
            processes[n] = replace(processes[n], cores=cores)
    return processes
