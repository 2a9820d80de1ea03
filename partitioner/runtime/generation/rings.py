"""Takes steps through all stages in order, and back to whoever sent them."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from .steps import Step, take_joined

# A stage, here or elsewhere. It never raises: a failure rides in the step.
StepThrough = Callable[[Step], Step]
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


class InTurn:
    """One stage works at a time, so each can have all cores."""

    lanes = 1

    def __init__(self, stages: Sequence[StepThrough]) -> None:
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


class _Station:
    """The threads of one stage. They batch the conversations that wait.

    A stage that lies elsewhere gets two, so that one step travels while another is computed.
    """

    def __init__(
        self,
        stage: StepThrough,
        generation: Mapping[str, Any],
        send: Callable[[Step], object],
        threads: int,
    ) -> None:
        self._stage, self._generation, self._send = stage, generation, send
        self._waiting, self._busy = deque[Step](), set[int]()
        self._changed, self._is_closed = threading.Condition(), False
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        for thread in self._threads:
            thread.start()

    def put(self, step: Step) -> None:
        with self._changed:
            self._waiting.append(step)
            self._changed.notify()

    def _has_work(self) -> bool:
        """A conversation's steps keep their order."""
        return bool(self._waiting) and self._busy.isdisjoint(r.slot for r in self._waiting[0].rows)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_closed or self._has_work())
                if self._is_closed:
                    return
                step = take_joined(self._waiting, self._generation, self._busy)
                self._busy |= (slots := {row.slot for row in step.rows})
            self._send(self._stage(step))
            with self._changed:
                self._busy -= slots
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()


class Overlapping:
    """Each stage works on other conversations than its neighbours. `remote` has indices."""

    def __init__(
        self,
        stages: Sequence[StepThrough],
        generation: Mapping[str, Any],
        lanes: int,
        remote: Collection[int] = (),
    ) -> None:
        self.lanes, self._done = lanes, queue.SimpleQueue[Step]()
        self._stations: list[_Station] = []
        for index, stage in reversed([*enumerate(stages)]):
            send = self._stations[0].put if self._stations else self._done.put
            self._stations.insert(0, _Station(stage, generation, send, 2 if index in remote else 1))

    def send(self, step: Step) -> None:
        self._stations[0].put(step)

    def receive(self) -> list[Step]:
        return [self._done.get() for _ in range(max(1, self._done.qsize()))]

    def close(self) -> None:
        for station in self._stations:
            station.close()
        self._stations = []
