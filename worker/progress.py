"""A job's progress: events into the database, and the wish to stop out of it."""

import fcntl
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from django.conf import settings

from partitioner.progress import Progress
from webapp.jobs import lifecycle
from webapp.jobs.models import Job
from worker import bundles
from worker.deployments import tending

_CHECK_SECONDS = 0.2


class StoppedError(Exception):
    """The job was cancelled or taken away, or its worker is shutting down."""


def _machine() -> str:
    """Containers have host names of their own, but share the running kernel and so its boot id."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return socket.gethostname()


class JobProgress(Progress):
    def __init__(self, job: Job, stopping: threading.Event) -> None:
        super().__init__()
        self._job, self._stopping = job, stopping
        self._checked_at = 0.0
        self._fraction = 0.0
        self._was_disturbed = False
        self._cores: IO[str] | None = None

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "alive":
            return
        self._fraction = data["progress"] if kind == "progress" else self._fraction
        if not lifecycle.report(self._job, kind, data):
            raise StoppedError

    def check(self) -> None:
        if time.monotonic() - self._checked_at >= _CHECK_SECONDS:
            self._checked_at = time.monotonic()
            if self._stopping.is_set() or lifecycle.should_stop(self._job):
                raise StoppedError

    @contextmanager
    def sharing_cores(self) -> Iterator[None]:
        """Jobs on one machine hold a lock together, and a measurement takes it alone."""
        path = settings.DATA_DIR / "workers" / f"cores-{_machine()}.lock"
        path.parent.mkdir(exist_ok=True)
        with path.open("w") as self._cores:
            self._lock(fcntl.LOCK_SH, "Waiting for a measurement on this machine to finish")
            yield

    @contextmanager
    def exclusive_cores(self) -> Iterator[None]:
        self._lock(fcntl.LOCK_EX, "Waiting for other jobs to leave the cores")
        bundles.close_idle()
        began = time.monotonic()
        yield
        if tending.was_busy(began) and not self._was_disturbed:
            self._was_disturbed = True
            self.notice(
                "A deployment on this worker answered requests during the measurement, which may "
                "have slowed it. For clean figures, run it again while none does."
            )
        self._lock(fcntl.LOCK_SH, "Waiting for a measurement on this machine to finish")

    def _lock(self, mode: int, message: str) -> None:
        assert self._cores is not None
        announced = False
        while True:
            try:
                fcntl.flock(self._cores, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                if not announced:
                    self.emit("progress", {"progress": self._fraction, "message": message})
                announced = True
                self.check()
                time.sleep(_CHECK_SECONDS)
            else:
                return
