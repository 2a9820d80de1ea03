"""Takes steps through all stages in order, and back to whoever sent them."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from .stage import Stage
from .steps import Step, take_joined

# With fewer conversations a step is bound by reading the weights, which each lane does for itself.
_LEAST_ROWS_A_LANE = 4


def lanes_on(cores: int, stages: int, streams: int) -> int:
    """How many stages should work at a time, where they share these cores."""
    return max(1, min(cores, stages, streams // _LEAST_ROWS_A_LANE))


class Ring(Protocol):
    @property
    def lanes(self) -> int:
        """How many steps it works on at a time."""

    def send(self, step: Step) -> None: ...

    def receive(self) -> list[Step]:
        """All that have come back, which is at least one."""

    def close(self) -> None: ...


def work(
    stage: Callable[[Step], Step],
    generation: Mapping[str, Any],
    inbox: "queue.SimpleQueue[Step | None]",
    send: Callable[[Step], object],
) -> None:
    """A stage's loop, until None arrives. It batches the conversations that wait."""
    waiting: deque[Step] = deque()
    while True:
        while not (waiting and inbox.empty()):
            if (step := inbox.get()) is None:
                return
            waiting.append(step)
        send(stage(take_joined(waiting, generation)))


class InTurn:
    """One stage works at a time, so each can have all cores."""

    lanes = 1

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages, self._waiting = stages, list[Step]()

    def send(self, step: Step) -> None:
        self._waiting.append(step)

    def receive(self) -> list[Step]:
        steps, self._waiting = self._waiting, []
        for step in steps:
            for stage in self._stages:
                stage(step)
        return steps

    def close(self) -> None:
        self._stages = ()


class Overlapping:
    """Each stage has a thread, and works on other conversations than its neighbours."""

    def __init__(self, stages: Sequence[Stage], generation: Mapping[str, Any], lanes: int) -> None:
        self.lanes = lanes
        self._inboxes = [queue.SimpleQueue[Step | None]() for _ in stages]
        self._done = queue.SimpleQueue[Step]()
        sends = [*(inbox.put for inbox in self._inboxes[1:]), self._done.put]
        self._threads = [
            threading.Thread(target=work, args=(stage, generation, inbox, send), daemon=True)
            for stage, inbox, send in zip(stages, self._inboxes, sends, strict=True)
        ]
        for thread in self._threads:
            thread.start()

    def send(self, step: Step) -> None:
        self._inboxes[0].put(step)

    def receive(self) -> list[Step]:
        return [self._done.get() for _ in range(max(1, self._done.qsize()))]

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        for thread in self._threads:
            thread.join()
