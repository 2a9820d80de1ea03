"""The deployments that this worker runs."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from functools import partial

from django.db import Error as DatabaseError
from django.db import connection

from webapp import storage
from webapp.deployments import lifecycle
from webapp.deployments.models import Deployment
from webapp.jobs import abilities
from worker.deployments.attempt import Attempt

logger = logging.getLogger(__name__)

_lock = threading.Lock()
_running: dict[Attempt, threading.Thread] = {}


def tend(worker: str, stopping: threading.Event, cut_off_since: Callable[[float], bool]) -> None:
    """On each heartbeat."""

    def claim_all() -> None:
        with _lock:
            while not stopping.is_set() and (found := lifecycle.claim(worker, abilities.offered())):
                attempt = Attempt(found, stopping, partial(cut_off_since, time.monotonic()))
                _running[attempt] = threading.Thread(target=run, args=[attempt])
                _running[attempt].start()

    def run(attempt: Attempt) -> None:
        try:
            attempt.run()
            if not attempt.was_cut_off():
                claim_all()
        except DatabaseError:
            logger.exception("The database failed. The deployment will be started again.")
        finally:
            connection.close()
            with _lock:
                del _running[attempt]

    lifecycle.reap()
    _release_forgotten(worker)
    _remove_leftovers()
    claim_all()


def _release_forgotten(worker: str) -> None:
    """Those that ended while the database was away."""
    with _lock:
        running = {(attempt.deployment.pk, attempt.deployment.attempt) for attempt in _running}
        for deployment in Deployment.objects.active().filter(worker=worker):
            if (deployment.pk, deployment.attempt) not in running:
                lifecycle.release(deployment)


def _remove_leftovers() -> None:
    """The folders of workers that were killed. A folder is younger than its claim."""
    if found := set(storage.serving_folders()):
        held = Deployment.objects.active().exclude(worker="").values_list("pk", "attempt")
        for folder in found - {storage.serving_folder(*each) for each in held}:
            shutil.rmtree(folder, ignore_errors=True)


def was_busy(since: float) -> bool:
    with _lock:
        return any(attempt.busy_at > since for attempt in _running)


def join() -> None:
    """Once the worker is stopping."""
    with _lock:
        threads = list(_running.values())
    for thread in threads:
        thread.join()
