"""The parent's hold on one child."""

import contextlib
import os
import shutil
import signal
import socket
import tempfile
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError
from partitioner.execution.processes import launcher
from partitioner.execution.processes.child import LOG_NAME
from partitioner.runtime.framing import read_json


class Child:
    def __init__(self, label: str, preloaded: tuple[str, ...], memory_limit: int | None) -> None:
        self.label, self.memory_limit, self.idle_bytes = label, memory_limit, 0
        self.scratch = Path(tempfile.mkdtemp(prefix="stagecut-"))
        self.pid: int | None = None
        self.result: Any = None
        self.answered = self.abandoned = False
        self.unread = bytearray()
        self.link, theirs = socket.socketpair()
        self.status, status_writer = socket.socketpair()
        with theirs, status_writer:
            launcher.fork(preloaded, theirs, status_writer)

    def read_status(self) -> int | None:
        """First the process id, then the exit code."""
        try:
            return int(read_json(self.status))
        except (EOFError, TimeoutError, ConnectionError):
            return None

    def output(self) -> str:
        log = self.scratch / LOG_NAME
        return log.read_bytes()[-8000:].decode(errors="replace") if log.exists() else ""

    def death(self) -> StagecutError:
        self.status.settimeout(2)
        code, self.pid = self.read_status(), None
        how = "ended unexpectedly"
        if code is not None and code < 0:
            how = f"was ended by {signal.Signals(-code).name}"
        if code == -signal.SIGKILL:
            how += ", which the system also sends when memory runs out"
        return StagecutError(
            "process_died",
            f"{self.label} {how}. Try again; if it repeats, check the file and the free memory.",
            {"trace": self.output()},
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
