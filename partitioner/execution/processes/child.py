"""The life of one child: set up, run one task, answer."""

import ctypes
import faulthandler
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from partitioner.execution.processes import clock, failures, request, siblings
from partitioner.formats import gpu
from partitioner.progress import Progress
from partitioner.runtime.framing import PeerGoneError, send_json

LOG_NAME = "output.log"
_PR_SET_PDEATHSIG = 1
# Keras walks a model's graph recursively, a frame for each layer in depth.
_RECURSION_LIMIT = 200_000


class _ProgressToParent(Progress):
    def __init__(self, link: socket.socket) -> None:
        super().__init__()
        self._link, self._lock = link, threading.Lock()
        self._checked_at = time.monotonic()

    def check(self) -> None:
        """Shows the parent that work goes on, where there is nothing to report."""
        if time.monotonic() - self._checked_at > 1:
            self._checked_at = time.monotonic()
            self.emit("alive", {})

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        with self._lock:
            send_json(self._link, [kind, data])


def serve_request(link: socket.socket, parent: int) -> None:
    _die_with(parent)
    _settle(request.receive(link))
    progress = _ProgressToParent(link)
    try:
        task = request.receive(link)
        progress.emit("result", {"value": task.run(progress)})
    except PeerGoneError:
        progress.emit("abandoned", {})
    except Exception as error:
        progress.emit(*failures.as_event(error))


def _die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            os._exit(1)
    else:
        threading.Thread(target=watch, daemon=True).start()


def _settle(surroundings: request.Surroundings) -> None:
    log = os.open(Path(surroundings.scratch) / LOG_NAME, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1)
    gpu.mark_as_child()
    clock.shift(surroundings.clock_offset)
    siblings.remember(surroundings.siblings)
    os.environ["TMPDIR"] = tempfile.tempdir = surroundings.scratch
    os.environ["STAGECUT_DATA_DIR"] = surroundings.data_folder  # it lists the joined machines
    os.environ.update(surroundings.environment)
    os.chdir(surroundings.directory)
    sys.path[:] = surroundings.import_path
    sys.setrecursionlimit(_RECURSION_LIMIT)
    if surroundings.cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, surroundings.cores)
    if surroundings.memory_bytes and sys.platform == "linux":
        allowed = psutil.Process().memory_info().data + surroundings.memory_bytes
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if hard == resource.RLIM_INFINITY or allowed < hard:
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))
