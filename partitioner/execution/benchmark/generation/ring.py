"""Steps on their way between processes, over links that may be emulated."""

import select
from collections import deque
from typing import NamedTuple

from partitioner.execution.benchmark.emulation import Direction, bytes_of, sleep_until
from partitioner.execution.processes.clock import now
from partitioner.plan.machine import THIS_MACHINE, Machine
from partitioner.runtime.channel import End, Receiver, Sender
from partitioner.runtime.generation.steps import Step

# A message's tag is (mode, the time at which an emulated link delivers it, the step's header).
# The ring is empty whenever the mode changes.
STOP, UNTIMED, PROMPTS, TOKENS, TRACED = range(5)
_TOKEN_BYTES = 4


class Arrival(NamedTuple):
    step: Step
    received: float
    size: int


def size_of(step: Step) -> int:
    return bytes_of(step.tensors) + _TOKEN_BYTES * sum(len(row.tokens) for row in step.rows)


class Inlet:
    """`mode` is that of the latest message."""

    def __init__(self, end: End, machine: Machine = THIS_MACHINE) -> None:
        self._channel, self._link = Receiver(end), Direction(machine)
        self._poll = select.poll()
        self._poll.register(end.signals.number, select.POLLIN)
        self._travelling: deque[Arrival] = deque()
        self.mode = UNTIMED

    def drain(self, waits: bool = False) -> None:
        """Copy out what the channel holds, since steps may be computed in another order."""
        while self.mode != STOP and ((waits and not self._travelling) or self._poll.poll(0)):
            (self.mode, due, header), arrays = self._channel.receive()
            if header:
                step = Step.from_message(header, [array.copy() for array in arrays])
                _, received = self._link.carry(due + self._link.latency, size := size_of(step))
                self._travelling.append(Arrival(step, received, size))
            self._channel.release()

    def delivered(self, waits: bool) -> list[Arrival]:
        """All that have come. If it `waits`, that is none only after a stop."""
        self.drain(waits)
        travelling, come = self._travelling, []
        if waits and travelling:
            sleep_until(travelling[0].received)
            come.append(travelling.popleft())
        while travelling and travelling[0].received <= now():
            come.append(travelling.popleft())
        return come

    def arrivals(self, waits: bool) -> list[Step]:
        return [arrival.step for arrival in self.delivered(waits)]


class Outlet:
    def __init__(self, end: End, machine: Machine = THIS_MACHINE) -> None:
        self._channel, self._link = Sender(end), Direction(machine)

    def send(self, mode: int, step: Step) -> tuple[float, float, int]:
        """When it begins and ends to leave, and its size."""
        self._channel.wait()
        leaving, left = self._link.carry(now(), size := size_of(step))
        header, arrays = step.to_message()
        self._channel.send((mode, left + self._link.latency, header), arrays)
        return leaving, max(left, now()), size

    def stop(self) -> None:
        self._channel.send((STOP, 0, None))


class ChannelRing:
    """The scheduler's end of stages that are processes. `mode` tells them what to count."""

    def __init__(self, outgoing: End, incoming: End, lanes: int) -> None:
        self._outlet, self._inlet = Outlet(outgoing), Inlet(incoming)
        self.lanes, self.mode = lanes, UNTIMED
        self._in_turn: list[Step] = []

    def send(self, step: Step) -> None:
        if self.lanes == 1:  # each stage has all cores, so only one may work
            self._in_turn.append(step)
            return
        self._inlet.drain()  # or else many prompts could fill every channel of the ring
        self._outlet.send(self.mode, step)

    def receive(self) -> list[Step]:
        steps, self._in_turn, done = self._in_turn, [], []
        for step in steps:
            self._outlet.send(self.mode, step)
            done += self._inlet.arrivals(waits=True)
        return done or self._inlet.arrivals(waits=True)

    def close(self) -> None:
        self._outlet.stop()
        self._inlet.drain(waits=True)
