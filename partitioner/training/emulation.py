"""The link and the speed of the machine that a training process stands for.

As in a benchmark, nobody sleeps while a link carries: a message says when it is to be delivered.
"""

import bisect
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Literal

from partitioner.execution.benchmark.emulation import sleep_until
from partitioner.execution.benchmark.trace import Span
from partitioner.execution.processes.clock import now
from partitioner.plan.machine import THIS_MACHINE, Machine

_REMEMBERED_TRANSFERS = 256


class Lane:
    """One way of a link, which carries one message at a time.

    Activations and gradients share it, and a stage does not take them in the order in which they
    came. So a message gets the first gap that holds it.
    """

    def __init__(self) -> None:
        self._taken: list[tuple[float, float]] = []

    def carry(self, ready_at: float, seconds: float) -> tuple[float, float]:
        """When it begins and ends."""
        start = ready_at
        for begins, ends in self._taken:
            if start + seconds <= begins:
                break
            start = max(start, ends)
        bisect.insort(self._taken, (start, start + seconds))
        del self._taken[:-_REMEMBERED_TRANSFERS]
        return start, start + seconds


class Device:
    """`waits` if any stage of the run is emulated, since a sender's link delays its receiver.

    `spans` are what it has computed and carried, by the clock that all processes share.
    """

    def __init__(
        self, stage: int = 0, machine: Machine = THIS_MACHINE, waits: bool = False
    ) -> None:
        self._stage, self._machine, self._waits = stage, machine, waits
        self._latency = machine.latency_ms / 1e3
        self._lanes = {"receiving": Lane(), "sending": Lane()}
        self._traced: set[Hashable] = set()
        self.spans: list[Span] = []

    def dispatch(self, size: int, number: int = 0) -> float:
        """When a message that is sent now will have crossed this link."""
        return self._carry("sending", now(), size, number) + self._latency

    def await_delivery(self, due: float, size: int, number: int = 0) -> None:
        """`due` is what its sender's `dispatch` gave."""
        if self._waits:
            sleep_until(self._carry("receiving", due + self._latency, size, number))

    def _carry(
        self, direction: Literal["receiving", "sending"], ready_at: float, size: int, number: int
    ) -> float:
        seconds = size * self._machine.seconds_per_byte
        if not (seconds and self._waits):
            return ready_at
        start, end = self._lanes[direction].carry(ready_at, seconds)
        self.note("transfer", start, number, end)["direction"] = direction
        return end

    def slow_down(self, started: float, work: Hashable) -> None:
        """Stretch what began at `started`. The first `work` of its kind is mostly the tracing of
        a graph, which would make a slow device's start take minutes."""
        if self._waits and work in self._traced:
            sleep_until(started + (now() - started) * self._machine.slowdown)
        self._traced.add(work)

    def note(self, action: str, started: float, number: int = 0, end: float | None = None) -> Span:
        start_ms, end_ms = started * 1e3, (end or now()) * 1e3
        span = Span(
            stage=self._stage, batch=number + 1, action=action, start_ms=start_ms, end_ms=end_ms
        )
        self.spans.append(span)
        return span

    @contextmanager
    def at_full_speed(self) -> Iterator[None]:
        waits, self._waits = self._waits, False
        try:
            yield
        finally:
            self._waits = waits
