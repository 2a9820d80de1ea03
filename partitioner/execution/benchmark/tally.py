"""Where a stage's time goes. It receives, computes and sends at once, each for another batch."""

from typing import NamedTuple, NotRequired

from typing_extensions import TypedDict

from partitioner.execution.memory import MemoryUse


class Passage(NamedTuple):
    """One batch at one stage: when receiving, computing and sending each began and ended."""

    arrived: float
    received: float
    started: float
    computed: float
    leaving: float
    left: float
    bytes_in: int
    bytes_out: int


# Passages by the batch's number. They come from a child as plain lists.
Trace = list[tuple[int, Passage]]


class Means(TypedDict):
    """Over the timed batches, which for a model that generates are its steps.

    `transfer_ms` is receiving and sending. Over a link, both overlap computing. A stage waits
    while it does none of the three.
    """

    compute_ms: float
    transfer_ms: float
    waiting_ms: float
    # Absent from results of version 0.1.0.
    receiving_ms: NotRequired[float]
    sending_ms: NotRequired[float]
    received_bytes: NotRequired[int]
    sent_bytes: NotRequired[int]
    # Only of a model that generates. `prompt_ms` is for one prompt.
    prompt_ms: NotRequired[float]
    busy_share: NotRequired[float]
    mean_batch: NotRequired[float]


class RanOn(TypedDict):
    """A joined machine. It `was_shared` if a deployment or another job had a process there."""

    cores: int
    memory_bytes: int
    bandwidth_mbps: float | None
    was_shared: bool


class StageTimes(Means, MemoryUse):
    pid: int
    cores: list[int]
    # Of a model that generates, and of a stage on a joined machine.
    threads: NotRequired[int]
    machine: NotRequired[str]  # a joined machine's name, or the address of a cluster's node
    ran_on: NotRequired[RanOn]


class StageRun(StageTimes):
    trace: Trace


class Tally:
    def __init__(self) -> None:
        self.trace, self.count, self.elapsed = Trace(), 0, 0.0
        self._receiving = self._computing = self._sending = self._waiting = 0.0
        self._bytes_in = self._bytes_out = 0
        self._left: float | None = None

    def pause(self) -> None:
        """The time until the next batch does not count."""
        self._left = None

    def add(self, passage: Passage, counts: bool) -> None:
        before = passage.arrived if self._left is None else self._left
        self._left = max(before, passage.left)
        if counts:
            self.count += 1
            self.elapsed += self._left - before
            self._receiving += passage.received - passage.arrived
            self._computing += passage.computed - passage.started
            self._sending += passage.left - passage.leaving
            self._waiting += max(0.0, passage.arrived - before)
            self._bytes_in += passage.bytes_in
            self._bytes_out += passage.bytes_out

    @property
    def busy_share(self) -> float:
        return 1 - self._waiting / self.elapsed

    def means(self) -> Means:
        count = max(1, self.count)
        return {
            "compute_ms": self._computing * 1e3 / count,
            "transfer_ms": (self._receiving + self._sending) * 1e3 / count,
            "waiting_ms": self._waiting * 1e3 / count,
            "receiving_ms": self._receiving * 1e3 / count,
            "sending_ms": self._sending * 1e3 / count,
            "received_bytes": round(self._bytes_in / count),
            "sent_bytes": round(self._bytes_out / count),
        }
