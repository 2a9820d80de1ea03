"""The Celery side of the worker: one task, and the heartbeat."""

import contextlib
import logging
import os
import secrets
import shutil
import socket
import tempfile
import threading
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from celery import signals
from django.conf import settings
from django.db import DatabaseError, connection
from django.db.models import Q
from django.utils import timezone

from partitioner.execution.processes import launcher
from partitioner.plan import profiles
from partitioner.runtime.cores import available_cores
from webapp.jobs import abilities, broker, lifecycle
from webapp.jobs.models import Job, Worker, stale_before
from webapp.library import uploads
from worker import bundles, presence
from worker.deployments import tending
from worker.machines import keeper
from worker.runner import run_job

logger = logging.getLogger(__name__)

NAME = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
_SYSTEM_TEMP = tempfile.gettempdir()
_stopping = threading.Event()
# Each queue has lanes of its own, so a long job never holds up an import or a chat.
_lanes = {queue: threading.Semaphore(count) for queue, count in broker.LANES.items()}
# The queues of the jobs that run here, by their ids and attempts.
_running: dict[tuple[int, int], str] = {}
# Children are killed a little before other workers would take their job over.
_LEASE_SECONDS = 0.8 * settings.STALE_SECONDS


class _Heart:
    beat_at = time.monotonic()
    lapsed_at = 0.0

    def cut_off_since(self, moment: float) -> bool:
        return self.lapsed_at > moment or time.monotonic() - self.beat_at > _LEASE_SECONDS

    def beat(self, began: float) -> None:
        launcher.renew_lease(_LEASE_SECONDS - (time.monotonic() - began))
        if time.monotonic() - self.beat_at > _LEASE_SECONDS:
            self.lapsed_at = time.monotonic()
        self.beat_at = began


_heart = _Heart()


@broker.app.task(name=broker.WAKE_TASK)  # type: ignore[untyped-decorator]
def wake(queue: str) -> None:
    _drain(queue)


def _drain(queue: str) -> None:
    """Run queued jobs until there are none. A message that comes twice finds nothing to claim."""
    if not _lanes[queue].acquire(blocking=False):
        return
    try:
        while not _stopping.is_set() and (job := lifecycle.claim(queue, NAME, abilities.offered())):
            _run(job)
    except DatabaseError:
        logger.exception("The database failed. The job will be queued again.")
    finally:
        _lanes[queue].release()
        connection.close()


def _run(job: Job) -> None:
    _running[job.pk, job.attempt] = job.queue
    try:
        if job.queue != broker.CHAT_QUEUE:
            bundles.give_way()
        run_job(job, _stopping, partial(_heart.cut_off_since, time.monotonic()))
    finally:
        del _running[job.pk, job.attempt]


def _scratch_of(name: str) -> Path:
    return Path(_SYSTEM_TEMP) / f"stagecut-worker-{name.rpartition(':')[2]}"


def _beat() -> None:
    began, offered = time.monotonic(), abilities.offered()
    facts = {"cores": len(available_cores()), "abilities": offered, "heartbeat_at": timezone.now()}
    Worker.objects.update_or_create(name=NAME, defaults=facts)
    running = _running.copy()
    lifecycle.beat(NAME, [pk for pk, _ in running])
    _heart.beat(began)
    dead = presence.collect_dead()
    Worker.objects.filter(Q(heartbeat_at__lt=stale_before()) | Q(name__in=dead)).delete()
    lifecycle.reap(dead)
    uploads.expire()
    for name in dead:
        shutil.rmtree(_scratch_of(name), ignore_errors=True)
    bundles.close_unwanted()
    if set(running.values()) - {broker.CHAT_QUEUE}:
        bundles.give_way()
    # Not through the broker, which may have lost the message or be down.
    for queue, count in broker.LANES.items():
        free = count - [*running.values()].count(queue)
        for _ in range(free and lifecycle.claimable(queue, offered, NAME)[:free].count()):
            threading.Thread(target=_drain, args=[queue]).start()
    tending.tend(NAME, _stopping, _heart.cut_off_since)


def _keep_beating() -> None:
    while not _stopping.is_set():
        try:
            _beat()
        except Exception:
            logger.exception("The heartbeat failed")
            connection.close()
        _stopping.wait(settings.HEARTBEAT_SECONDS)


@signals.worker_shutting_down.connect  # type: ignore[untyped-decorator]
def _stop(**_: Any) -> None:
    _stopping.set()


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _keep_django_logging(**_: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""


def run_worker() -> None:
    announcement = presence.announce(NAME)
    # One folder holds all that a killed worker leaves, so that the next one can remove it.
    _scratch_of(NAME).mkdir(mode=0o700)
    tempfile.tempdir = str(_scratch_of(NAME))
    launcher.warm_up()
    # For profiles that an earlier version stored. A full disk must not keep the worker down.
    with contextlib.suppress(OSError):
        profiles.register_processor()
    threading.Thread(target=_keep_beating, daemon=True).start()
    machines = threading.Thread(target=keeper.keep, args=[_stopping], daemon=True)
    machines.start()
    # Celery warns of root because of pickled messages, which this worker does not accept.
    os.environ.setdefault("C_FORCE_ROOT", "1")
    warnings.filterwarnings("ignore", "You're running the worker with superuser")
    try:
        broker.app.Worker(
            hostname=NAME,
            queues=list(broker.QUEUES),
            # Children of the prefork pool may not have children.
            pool="threads",
            concurrency=sum(broker.LANES.values()) + 1,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        _stopping.set()
        for queue, count in broker.LANES.items():
            for _ in range(count):
                _lanes[queue].acquire()
        bundles.close_idle()
        machines.join()
        tending.join()
        shutil.rmtree(_scratch_of(NAME), ignore_errors=True)
        announcement.close()
        Worker.objects.filter(name=NAME).delete()
