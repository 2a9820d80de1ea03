"""A group of children that succeed together or are all ended."""

import contextlib
import json
import os
import selectors
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from partitioner.errors import StagecutError
from partitioner.processes import launcher, request
from partitioner.processes.child import LOG_NAME
from partitioner.processes.fork_server import STATUS
from partitioner.progress import Progress

_POLL_SECONDS = 0.1
_REMEDIES = {
    "out_of_memory": "It needed more memory than it may use. Check the model's sizes, or use "
    "smaller batches or more stages.",
    "disk_full": "Free some disk space and try again.",
}


class Child:
    def __init__(self, label: str) -> None:
        self.label = label
        self.scratch = Path(tempfile.mkdtemp(prefix="stagecut-"))
        self.pid: int | None = None
        self.result: Any = None
        self.answered = False
        self.unread = bytearray()
        self.link, theirs = socket.socketpair()
        self.status, status_writer = socket.socketpair()
        with theirs, status_writer:
            launcher.fork(theirs, status_writer.fileno())

    def read_status(self) -> int | None:
        try:
            return int(STATUS.unpack(request.read_exactly(self.status, STATUS.size))[0])
        except (EOFError, TimeoutError, ConnectionError):
            return None

    def death(self) -> StagecutError:
        self.status.settimeout(2)
        code, self.pid = self.read_status(), None
        how = "ended unexpectedly"
        if code is not None and code < 0:
            how = f"was ended by {signal.Signals(-code).name}"
        if code == -signal.SIGKILL:
            how += ", which the system also sends when memory runs out"
        log = self.scratch / LOG_NAME
        output = log.read_bytes()[-4000:].decode(errors="replace") if log.exists() else ""
        return StagecutError(
            "process_died",
            f"{self.label} {how}. Try again; if it repeats, check the file and the free memory.",
            {"trace": output},
        )

    def end(self) -> None:
        self.status.settimeout(0)
        with contextlib.suppress(BlockingIOError, ProcessLookupError):
            # Once the exit code has arrived, the id may belong to someone else.
            if self.pid is not None and self.read_status() is not None:
                self.pid = None
        if self.pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def clean_up(self) -> None:
        if self.pid is not None:
            self.status.settimeout(10)
            self.read_status()
        self.link.close()
        self.status.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


class Children:
    """A task is named as `module:function`, takes a Progress first, and returns JSON data."""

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
        task: str,
        arguments: dict[str, Any],
        *,
        cores: Sequence[int] | None = None,
        memory_bytes: int | None = None,
    ) -> Child:
        child = Child(label)
        self._children.append(child)
        with selectors.DefaultSelector() as selector:
            selector.register(child.status, selectors.EVENT_READ)
            while not selector.select(_POLL_SECONDS):
                self._progress.check()
        child.pid = child.read_status()
        if child.pid is None:
            raise StagecutError(
                "process_died",
                "TensorFlow could not be started. To see why, run: "
                f"{sys.executable} -c 'import tensorflow, keras, ai_edge_litert.interpreter'",
            )
        surroundings = request.Surroundings(
            str(child.scratch), str(Path.cwd()), sys.path, tuple(cores or ()), memory_bytes
        )
        # A child that is already gone is reported by `wait`, with the reason.
        with contextlib.suppress(ConnectionError):
            request.send(child.link, surroundings)
            request.send(child.link, (task, arguments))
        return child

    def wait(self, seconds: float | None = None) -> None:
        """Relay events until every child has answered. The first failure is raised."""
        deadline = None if seconds is None else time.monotonic() + seconds
        abandoned: list[Child] = []
        with selectors.DefaultSelector() as selector:
            for child in self._children:
                if not child.answered:
                    selector.register(child.link, selectors.EVENT_READ, child)
            while selector.get_map():
                self._progress.check()
                for key, _ in selector.select(_POLL_SECONDS):
                    self._read(key.data, abandoned)
                    if key.data.answered:
                        selector.unregister(key.fileobj)
                if deadline is not None and time.monotonic() > deadline:
                    raise StagecutError(
                        "timed_out",
                        f"{self._children[0].label} took longer than {seconds:g} seconds and was "
                        "stopped. Check that this is the right file.",
                    )
        if abandoned:
            raise StagecutError("process_died", f"{abandoned[0].label} lost its neighbours.")

    def _read(self, child: Child, abandoned: list[Child]) -> None:
        try:
            received = child.link.recv(1 << 20)
        except ConnectionError:
            received = b""
        if not received:
            raise child.death()
        child.unread += received
        if b"\n" not in received:
            return
        *lines, child.unread = child.unread.split(b"\n")
        for line in lines:
            kind, data = json.loads(line)
            if kind == "error":
                raise StagecutError(data["code"], data["detail"], data["data"])
            if kind == "crash":
                remedy = _REMEDIES.get(data["code"], "")
                detail = f"{child.label} failed: {data['cause']} {remedy}".strip()
                raise StagecutError(data["code"], detail, {"trace": data["trace"]})
            if kind == "abandoned":
                child.answered = True
                abandoned.append(child)
            elif kind == "result":
                child.result, child.answered = data["value"], True
            elif kind == "progress":
                self._progress.update(data["progress"], data["message"])
            else:
                self._progress.emit(kind, data)


def call(
    progress: Progress,
    label: str,
    task: str,
    arguments: dict[str, Any],
    *,
    memory_bytes: int | None = None,
    seconds: float | None = None,
) -> Any:
    """Run one task in a fresh process and return its result."""
    with Children(progress) as children:
        child = children.start(label, task, arguments, memory_bytes=memory_bytes)
        children.wait(seconds)
        return child.result
