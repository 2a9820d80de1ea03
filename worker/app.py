"""The Celery side of the worker: one task, and the heartbeat."""

import logging
import os
import socket
import threading
from typing import Any

from celery import signals
from django.conf import settings
from django.db import connection
from django.utils import timezone

from partitioner.pipeline.cores import available_cores
from partitioner.processes import launcher
from webapp.jobs import broker, lifecycle
from webapp.jobs.models import Job, JobState, Worker, stale_before
from worker.runner import run_job

logger = logging.getLogger(__name__)

NAME = f"{socket.gethostname()}:{os.getpid()}"
_stopping = threading.Event()
# A worker runs one job of each queue at a time, so a long job never holds up an import.
_lanes = {queue: threading.Lock() for queue in broker.QUEUES}
_running: dict[str, int] = {}


@broker.app.task(name=broker.WAKE_TASK)  # type: ignore[untyped-decorator]
def wake(queue: str) -> None:
    """Run queued jobs until there are none. A message that comes twice finds nothing to claim."""
    if not _lanes[queue].acquire(blocking=False):
        return
    try:
        while not _stopping.is_set() and (job := lifecycle.claim(queue, NAME)):
            _running[queue] = job.pk
            run_job(job, _stopping)
    finally:
        _running.pop(queue, None)
        _lanes[queue].release()
        connection.close()


def _beat() -> None:
    facts = {"cores": len(available_cores()), "heartbeat_at": timezone.now()}
    Worker.objects.update_or_create(name=NAME, defaults=facts)
    Worker.objects.filter(heartbeat_at__lt=stale_before()).delete()
    lifecycle.beat(NAME, list(_running.values()))
    lifecycle.reap()
    for queue, lane in _lanes.items():
        if not lane.locked() and Job.objects.filter(state=JobState.QUEUED, queue=queue).exists():
            broker.wake(queue)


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
    launcher.warm_up()
    threading.Thread(target=_keep_beating, daemon=True).start()
    # Celery warns of root because of pickled messages, which this worker does not accept.
    os.environ.setdefault("C_FORCE_ROOT", "1")
    try:
        broker.app.Worker(
            hostname=NAME,
            queues=list(broker.QUEUES),
            # Children of the prefork pool may not have children.
            pool="threads",
            concurrency=len(broker.QUEUES) + 1,
            quiet=True,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()
    finally:
        _stopping.set()
        Worker.objects.filter(name=NAME).delete()
