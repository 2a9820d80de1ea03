"""Emulated links. Nobody sleeps while one carries: a message says when it is to be delivered."""

import time

from partitioner.execution.processes.clock import now
from partitioner.plan.machine import Machine
from partitioner.runtime.arrays import Feeds


def sleep_until(moment: float) -> None:
    if (left := moment - now()) > 1e-5:
        time.sleep(left)


def bytes_of(values: Feeds) -> int:
    return sum(array.nbytes for array in values.values())


def has_link(machine: Machine) -> bool:
    """One whose transfers are timed, and overlap computing."""
    return bool(machine.bandwidth_mbps or machine.machine_name)


def takes_packed(machine: Machine) -> bool:
    """Whether its neighbours pack for its link. A joined machine's relay does that itself."""
    return bool(machine.bandwidth_mbps or machine.resource)


class Direction:
    """One way of a machine's link, which carries one message after another."""

    def __init__(self, machine: Machine) -> None:
        self.latency, self.seconds_per_byte = machine.latency_ms / 1e3, machine.seconds_per_byte
        self._free_at = -float("inf")

    def carry(self, ready_at: float, size: int) -> tuple[float, float]:
        """When it begins and ends."""
        start = max(ready_at, self._free_at) if self.seconds_per_byte else ready_at
        self._free_at = start + size * self.seconds_per_byte
        return start, self._free_at
