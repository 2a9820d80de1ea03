"""One claim of a deployment: its folder, its front, and what its row is told."""

import contextlib
import logging
import os
import shutil
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection

from partitioner.errors import StagecutError, disk_full, is_disk_full
from partitioner.execution.bundle.manifest import machine_of
from partitioner.execution.headroom import headroom
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import CLUSTER, Task
from partitioner.progress import Progress
from partitioner.runtime.serving.link import Link, Peer
from webapp import storage
from webapp.deployments import lifecycle
from webapp.deployments.models import Deployment
from webapp.jobs.models import BUNDLE_NAME
from worker import artifacts, bundles
from worker.deployments import front, memory

logger = logging.getLogger(__name__)

_LABEL = "The deployment's front"
_CHECK_SECONDS = 1.0
# Processes that have just been ended still hold their memory.
_FREEING_SECONDS = 3.0
# A connection that has only broken is made again at once.
_UNREACHABLE_SECONDS = 2.0
_DEATHS = ("process_died", "process_hung")
# A child gets no settings but these.
_HANDED_ON = ("STAGECUT_HANG_SECONDS",)

_reserving = threading.Lock()
# The bytes that attempts have been granted, and have not yet taken.
_reserved: dict["Attempt", int] = {}


class _EndedError(Exception):
    """It was stopped, deleted or taken over, or its worker is shutting down."""


class Attempt(Progress):
    """`busy_at` is when it last had requests."""

    def __init__(
        self, deployment: Deployment, stopping: threading.Event, was_cut_off: Callable[[], bool]
    ) -> None:
        super().__init__()
        self.deployment, self.was_cut_off, self._stopping = deployment, was_cut_off, stopping
        self.busy_at = self._checked_at = 0.0
        self._link: Link | None = None
        self._was_ready = False
        # It goes on serving while the database is away, and tells it afterwards.
        self._untold: dict[str, Callable[[], None]] = {}
        error = deployment.error  # why the last attempt ended
        self._cause = StagecutError(error["code"], error["detail"]) if error else None

    def run(self) -> None:
        deployment = self.deployment
        folder = storage.serving_folder(deployment.pk, deployment.attempt)
        try:
            try:
                self._serve(folder)
            finally:
                _reserved.pop(self, None)
                if self._link:
                    self._link.close()
                shutil.rmtree(folder, ignore_errors=True)
        except (_EndedError, DatabaseError):
            connection.close()
            lifecycle.release(deployment)
        except Exception as error:
            # A service manager signals a deployment's processes together with its worker.
            if self._stopping.is_set() or self.was_cut_off():
                lifecycle.release(deployment)
            elif isinstance(error, StagecutError) and self._may_pass(error):
                lifecycle.lose(deployment, error)
            else:
                lifecycle.fail(deployment, _explained(deployment, error))

    def _may_pass(self, error: StagecutError) -> bool:
        """The front has already tried a stage again and again."""
        return error.code in _DEATHS and error.detail.startswith(_LABEL)

    def _serve(self, folder: Path) -> None:
        deployment = self.deployment
        self._report("Checking the stages' files.")
        self._reserve_memory()
        if (zipped := deployment.job.artifacts.filter(name=BUNDLE_NAME).first()) is None:
            raise StagecutError(
                "file_gone", "Its partition's files have been cleaned up. Run the partition again."
            )
        folder.mkdir(parents=True)
        artifacts.unpack(zipped, folder / "bundle")
        options = {
            "bundle": folder / "bundle",
            "name": deployment.name,
            "context": deployment.context,
            "streams": deployment.streams,
            "modules": settings.CUSTOM_MODULES,
        }
        environment = {name: os.environ[name] for name in _HANDED_ON if name in os.environ}
        task = Task(front.run, options, settings.WORKER_ADDRESS, environment)
        has_resource = any(machine_of(stage).resource for stage in deployment.manifest["stages"])
        call(self, _LABEL, task.using(CLUSTER) if has_resource else task)

    def _reserve_memory(self) -> None:
        """One that has been ready before waits for it, since it is to come back by itself."""
        deployment, began = self.deployment, time.monotonic()
        needed = memory.needed_bytes(deployment.manifest, deployment.context, deployment.streams)
        while True:
            with _reserving:
                room, promised = headroom().total, sum(list(_reserved.values()))
                if needed <= room - promised:
                    _reserved[self] = needed
                    return
            bundles.close_idle()
            if promised and needed <= room:
                self._report("Waiting for other deployments to load their stages.")
            elif time.monotonic() - began > _FREEING_SECONDS:
                shortage = memory.shortage(deployment.manifest, needed, room)
                if not deployment.ready_at:
                    raise shortage
                self._report("Waiting for memory.", shortage)
            self.check()
            time.sleep(1)

    def emit(self, kind: str, data: dict[str, Any]) -> None:
        if kind == "busy":
            self.busy_at = time.monotonic()
        elif kind == "listening":
            self._link = Link(_LABEL, data["bundle"], "/v2", 0)
            self._link.connect(Peer(data["url"], data["token"], data["authority"]))
            self._tell("front", partial(lifecycle.listen, self.deployment, data))
        elif kind == "state" and data["problem"]:
            self._report(data["problem"], self._trouble(**data))
        elif kind == "state":
            _reserved.pop(self, None)
            self._was_ready, self._cause = True, None
            self._tell("state", partial(lifecycle.report_ready, self.deployment))

    def _trouble(self, problem: str, offline: list[str]) -> StagecutError | None:
        """Loading for the first time is none."""
        if offline:
            # Its other stages have their memory, and it may wait for long.
            _reserved.pop(self, None)
            each = (f"The machine '{name}' is offline." for name in offline)
            remedy = "Run its join line there again, and the deployment goes on."
            return StagecutError("machine_offline", " ".join([*each, remedy]))
        return StagecutError("stage_away", problem) if self._was_ready else None

    def _report(self, message: str, error: StagecutError | None = None) -> None:
        report = partial(lifecycle.report, self.deployment, message, error or self._cause)
        self._tell("state", report)

    def _tell(self, subject: str, write: Callable[[], None]) -> None:
        self._untold[subject], self._checked_at = write, 0.0
        self.check()

    def check(self) -> None:
        if self._stopping.is_set():
            raise _EndedError
        if time.monotonic() - self._checked_at < _CHECK_SECONDS:
            return
        self._checked_at = time.monotonic()
        # The pool has fewer connections than a worker may have deployments.
        with contextlib.suppress(DatabaseError), contextlib.closing(connection):
            if not lifecycle.is_held(self.deployment):
                raise _EndedError
            for subject, write in list(self._untold.items()):
                write()
                del self._untold[subject]
        link = self._link
        if link and link.problem and time.monotonic() - link.left_at > _UNREACHABLE_SECONDS:
            raise StagecutError("process_hung", f"{_LABEL} stopped answering, and was ended.")


def _explained(deployment: Deployment, error: Exception) -> StagecutError:
    if isinstance(error, StagecutError):
        return error
    if is_disk_full(error):
        return disk_full()
    if lifecycle.is_held(deployment):
        logger.exception("Deployment %s failed unexpectedly", deployment.pk)
    detail = "Stagecut itself failed. An administrator can read the trace in the admin."
    return StagecutError("internal_error", detail, {"trace": traceback.format_exc()})
