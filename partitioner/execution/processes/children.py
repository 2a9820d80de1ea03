"""A group of children that succeed together or are all ended."""

import contextlib
import selectors
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from partitioner.errors import StagecutError
from partitioner.execution.processes import failures, launcher, request
from partitioner.execution.processes.handle import Child
from partitioner.execution.processes.task import CLUSTER, R, Task
from partitioner.execution.processes.watchdog import Watchdog
from partitioner.plan import joined
from partitioner.progress import Progress
from partitioner.runtime.framing import take_json

_POLL_SECONDS = 0.1


class Children:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._children: list[Child] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children:
            child.end()
        for child in self._children:
            child.clean_up()

    def start(
        self,
        label: str,
        task: Task[Any],
        *,
        cores: Sequence[int] | None = None,
        memory_bytes: int | None = None,
        memory_limit: int | None = None,
        clock_offset: float = 0.0,
    ) -> Child:
        """An allocation past `memory_bytes` fails. `memory_limit` is a target's, and is watched."""
        preloaded = launcher.preloaded_for(task.frameworks)
        child = Child(label, preloaded, memory_limit)
        self._children.append(child)
        with selectors.DefaultSelector() as selector:
            selector.register(child.status, selectors.EVENT_READ)
            while not selector.select(_POLL_SECONDS):
                self._progress.check()
        child.pid = child.read_status()
        if child.pid is None:
            raise StagecutError(
                "process_died",
                f"{label} could not be started. To see why, run: "
                f"{sys.executable} -c 'import partitioner, {', '.join(preloaded)}'",
            )
        surroundings = request.Surroundings(
            str(child.scratch),
            str(Path.cwd()),
            sys.path,
            tuple(cores or ()),
            memory_bytes,
            clock_offset,
            str(joined.data_folder()),
            launcher.cluster_settings() if CLUSTER in task.frameworks else {},
            [other.pid for other in self._children[:-1] if other.pid],
        )
        # A child that is already gone is reported by `wait`, with the reason.
        with contextlib.suppress(ConnectionError):
            request.send(child.link, surroundings)
            request.send(child.link, task)
        return child

    def wait(
        self,
        seconds: float | None = None,
        *,
        silence_counts: bool = True,
        until: Callable[[], bool] = bool,
    ) -> None:
        """Relay events until every child has answered, or else `until` that holds. The first
        failure is raised."""
        deadline = None if seconds is None else time.monotonic() + seconds
        watchdog = Watchdog(silence_counts)
        with selectors.DefaultSelector() as selector:
            for child in self._children:
                if not child.answered:
                    selector.register(child.link, selectors.EVENT_READ, child)
            while selector.get_map():
                if until():
                    return
                self._progress.check()
                for key, _ in selector.select(_POLL_SECONDS):
                    watchdog.hear()
                    self._read(key.data)
                    if key.data.answered:
                        selector.unregister(key.fileobj)
                watchdog.look([child for child in self._children if not child.answered])
                if deadline is not None and time.monotonic() > deadline:
                    raise StagecutError(
                        "timed_out",
                        f"{self._children[0].label} took longer than {seconds:g} seconds and was "
                        "stopped. Check that this is the right file.",
                    )
        if abandoned := [child for child in self._children if child.abandoned]:
            raise StagecutError(
                "neighbour_lost",
                f"{abandoned[0].label} lost its connection to another stage. Check the "
                "network between the nodes, and try again.",
            )

    def _read(self, child: Child) -> None:
        try:
            received = child.link.recv(1 << 20)
        except ConnectionError:
            received = b""
        if not received:
            raise child.death()
        child.unread += received
        for kind, data in take_json(child.unread):
            if kind in failures.KINDS:
                raise failures.as_error(child.label, kind, data)
            if kind == "abandoned":
                child.abandoned = child.answered = True
            elif kind == "result":
                child.result, child.answered = data["value"], True
            elif kind == "progress":
                self._progress.update(data["progress"], data["message"])
            else:
                self._progress.emit(kind, data)


def call(
    progress: Progress,
    label: str,
    task: Task[R],
    *,
    memory_bytes: int | None = None,
    seconds: float | None = None,
) -> R:
    """Run one task in a fresh process and return its result."""
    with Children(progress) as children:
        child = children.start(label, task, memory_bytes=memory_bytes)
        children.wait(seconds)
        result: R = child.result
        return result
