"""Makes the gate and Ray's head run where the dashboard is told to listen.

Every worker has a keeper. Of those on the computer that has the address, one holds a lock and does
the work, and another takes over when it ends.
"""

import contextlib
import logging
import os
import threading

from django.db import DatabaseError, connection
from django.utils import timezone
from filelock import FileLock, Timeout

from partitioner.errors import StagecutError
from partitioner.plan import joined
from webapp.machines import addresses
from webapp.machines.addresses import Address
from webapp.machines.models import Listener

logger = logging.getLogger(__name__)
_IDLE_SECONDS = 2


def keep(stopping: threading.Event) -> None:
    while not stopping.is_set():
        try:
            addresses.announce_settings()
            if (address := addresses.current()) and (ip := address.own_ip()):
                _take_on(address, ip, stopping)
        except Exception:
            logger.exception("Listening for machines failed")
            connection.close()
        stopping.wait(_IDLE_SECONDS)
    if os.environ.get(addresses.SETTING):
        with contextlib.suppress(DatabaseError):
            Listener.change(fixed_at=None)
    connection.close()


def _take_on(address: Address, ip: str, stopping: threading.Event) -> None:
    joined.folder().mkdir(mode=0o700, exist_ok=True)
    with contextlib.suppress(Timeout), FileLock(joined.folder() / "head.lock", blocking=False):
        try:
            addresses.require_extra()
            from worker.machines.cluster import Cluster  # needs the extra

            with contextlib.closing(Cluster(address, ip)) as cluster:
                while cluster.tend() and not stopping.wait(0.5):
                    pass
        except StagecutError as error:
            Listener.change(
                kept=str(address), kept_at=timezone.now(), is_ready=False, problem=error.detail
            )
