"""The gate and the head on one address, held to what the database says."""

import logging
import os
import time

from django.db import DatabaseError, connection
from django.utils import timezone

from partitioner.errors import StagecutError
from partitioner.execution.machines import access
from webapp.machines import addresses, roster
from webapp.machines.addresses import Address
from webapp.machines.models import Listener, Machine
from worker.machines.gate import Gate
from worker.machines.head import Head

logger = logging.getLogger(__name__)
_PUBLISH_SECONDS = 2
_MOST_PAUSE_SECONDS = 30


class Cluster:
    def __init__(self, address: Address, ip: str) -> None:
        self._address, self._ip = address, ip
        self._head: Head | None = None
        self._problem, self._pause = "", 0
        self._start_at = self._publish_at = 0.0
        # The last keeper may have been killed.
        self._withdraw()
        try:
            self._gate = Gate(ip, address.port)
        except OSError as error:
            raise StagecutError(
                "port_unavailable", self._cannot_listen(address.port, error)
            ) from None

    def _cannot_listen(self, port: int, error: OSError) -> str:
        return (
            f"Cannot listen on {self._ip} port {port}: {os.strerror(error.errno or 0).lower()}. "
            "Machines need the port of their address and the next one. Choose another."
        )

    def tend(self) -> bool:
        """False once the dashboard is to listen elsewhere."""
        try:
            self._tend_head()
            if self._tend_members() or time.monotonic() > self._publish_at:
                self._publish()
                return addresses.current() == self._address and self._ip in addresses.own_ips()
        except (DatabaseError, OSError):
            # What runs on the machines needs neither the database nor room on the disk.
            logger.exception("The machines' states could not be stored")
            connection.close()
        return True

    def _tend_head(self) -> None:
        if head := self._head:
            # Copied before the query, so that one admitted meanwhile is not taken for removed.
            admitted = head.admitted.copy()
            if problem := head.look():
                self._fail(problem)
            elif admitted - set(Machine.objects.values_list("digest", flat=True)):
                # Whoever has the token may run code on every node, and only a new head revokes it.
                self._stop_head()
            elif head.is_ready and not self._gate.head:
                access.publish(head.access)
                self._gate.head, self._problem, self._pause, self._publish_at = head, "", 0, 0
        if not self._head and time.monotonic() >= self._start_at:
            try:
                self._head = Head(self._ip, self._address.port + 1)
            except OSError as error:
                self._fail(self._cannot_listen(self._address.port + 1, error))

    def _fail(self, problem: str) -> None:
        logger.warning("%s", problem)
        self._problem, self._start_at = problem, time.monotonic() + self._pause
        self._pause = min(2 * self._pause + 1, _MOST_PAUSE_SECONDS)
        self._stop_head()

    def _tend_members(self) -> bool:
        """Whether any came or went."""
        nodes, changed = self._gate.head.nodes if self._gate.head else [], 0
        for machine in Machine.objects.all():
            # Until Ray has given up a killed node, work for the machine could still be sent there.
            own = [node for node in nodes if node.startswith(f"{machine.name}/")]
            if (is_member := own == [machine.node]) != machine.is_member:
                as_seen = Machine.objects.filter(pk=machine.pk, node=machine.node)
                joined_at = machine.joined_at or timezone.now()
                changed += as_seen.update(is_member=is_member, joined_at=joined_at)
        return bool(changed)

    def _publish(self) -> None:
        self._publish_at = time.monotonic() + _PUBLISH_SECONDS
        roster.publish()
        addresses.announce_settings()
        state = {"is_ready": bool(self._gate.head), "problem": self._problem}
        Listener.change(kept=str(self._address), kept_at=timezone.now(), **state)

    def _stop_head(self) -> None:
        head, self._head, self._gate.head = self._head, None, None
        if head:
            head.stop()
        self._withdraw()

    def _withdraw(self) -> None:
        access.publish(None)
        Machine.objects.update(is_member=False)
        Listener.change(is_ready=False)
        roster.publish()

    def close(self) -> None:
        self._gate.close()
        self._stop_head()
