"""Keeps one stage served, by starting its child again whenever it ends."""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import Any

from partitioner.errors import StagecutError, summarise
from partitioner.execution.processes.children import Children
from partitioner.execution.processes.task import Task
from partitioner.progress import Progress
from partitioner.runtime.serving.link import Link, Peer

# These pass by themselves, once a machine or the cluster is back.
_ABSENCES = ("machine_offline", "cluster_unavailable", "node_lost", "not_placed")
_DEATHS = ("process_died", "process_hung")
# In a row, without the stage having come up.
_MOST_DEATHS = 5
# A stage that is alive and has not answered for this long is started anew.
_UNREACHABLE_SECONDS = 20.0
_PAUSE_SECONDS = 1.0


class _StoppedError(Exception):
    pass


class Keeper(Progress):
    """`failure` is set once trying again would not help."""

    def __init__(
        self,
        link: Link,
        task: Task[None],
        cores: Sequence[int] | None = None,
        memory_limit: int | None = None,
    ) -> None:
        super().__init__()
        self._link, self._task, self._cores, self._memory_limit = link, task, cores, memory_limit
        self._stopping = threading.Event()
        self._serving_since: float | None = None
        self.failure: StagecutError | None = None
        self.pid: int | None = None
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "serving":
            self._serving_since = time.monotonic()
            self._link.connect(Peer(**data))
        elif kind == "progress" and self._serving_since is None:
            self._link.leave(f"{self._link.label} is starting. {data['message'].rstrip('.')}.")

    def check(self) -> None:
        if self._stopping.is_set():
            raise _StoppedError
        if self._serving_since is not None and (problem := self._link.problem):
            away_since = max(self._serving_since, self._link.left_at)
            if time.monotonic() - away_since > _UNREACHABLE_SECONDS:
                raise StagecutError("process_hung", problem)

    def _keep(self) -> None:
        deaths = 0
        with contextlib.suppress(_StoppedError):
            while not self._stopping.is_set():
                error = self._run_once()
                had_served = self._serving_since is not None
                deaths = 0 if had_served else deaths + (error.code in _DEATHS)
                may_pass = had_served or error.code in (*_ABSENCES, *_DEATHS)
                label = "" if self._link.label in error.detail else f"{self._link.label} is away. "
                self._link.leave(label + error.detail)
                if not may_pass or deaths >= _MOST_DEATHS:
                    self.failure = error
                    return
                self._stopping.wait(0 if had_served else _PAUSE_SECONDS)

    def _run_once(self) -> StagecutError:
        self._serving_since = None
        try:
            with Children(self) as children:
                limits: dict[str, Any] = {"cores": self._cores, "memory_limit": self._memory_limit}
                self.pid = children.start(self._link.label, self._task, **limits).pid
                children.wait()
        except StagecutError as error:
            return error
        except (OSError, RuntimeError) as error:
            return StagecutError("process_died", f"{self._link.label} failed: {summarise(error)}")
        return StagecutError("process_died", f"{self._link.label} has stopped serving.")

    def stop(self) -> None:
        self._stopping.set()

    def join(self) -> None:
        self._thread.join()
