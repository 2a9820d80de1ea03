"""Feeds a pipeline and times what comes out. This runs in a child process."""

import math
import time
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from partitioner.execution.benchmark.emulation import sleep_until
from partitioner.execution.benchmark.stage import STOP, TIMED, TRACED, UNTIMED
from partitioner.execution.channels import Ends, Inbox, Outbox
from partitioner.execution.interference import Interference, Watch, is_disturbed
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds

ROUND_SECONDS = 1.0
FEWEST_ROUNDS = 3
# Of the time of a round at full load: what a baseline gets, and what each then spends on latency.
BASELINE_SHARE, _LATENCY_SHARE = 1 / 3, 0.2
_WARMING_SECONDS = 0.1
_FEWEST_LATENCIES_A_ROUND = 4
_TRACED_BATCHES = 12
_MOST_LATENCIES_SHOWN = 500


class Percentiles(TypedDict):
    p50: float
    p95: float
    p99: float
    count: int


class StreamsPoint(TypedDict):
    """A language model with this many conversations at once, whose prompts all come together.

    `token_gaps_ms` is the median time before each new token but the first.
    """

    streams: int
    throughput: float
    prompt_tokens_per_second: float
    time_to_first_token_ms: Percentiles
    time_between_tokens_ms: Percentiles
    token_gaps_ms: list[float]


class Measurements(TypedDict):
    """Throughput is in samples a second. `latencies_ms` are evenly spaced among those counted.

    For a model that generates, it is in new tokens a second over all streams, after their prompts.
    A latency is then the time between tokens: of one stream alone, or `loaded` with all of them.

    `spread` is how far the rounds lie apart, as a share of the throughput.
    """

    throughput: float
    throughput_by_round: list[float]
    latency_ms: Percentiles
    loaded_latency_ms: Percentiles
    latencies_ms: list[float]
    # Absent from results of version 0.1.0. A pipeline on a Ray cluster has no `interference`.
    spread: NotRequired[float]
    interference: NotRequired[Interference]
    # Only of a model that generates.
    prompt_tokens_per_second: NotRequired[float]
    time_to_first_token_ms: NotRequired[float]
    by_streams: NotRequired[list[StreamsPoint]]


class Trial(TypedDict):
    throughput: float
    was_disturbed: bool


@dataclass(frozen=True)
class Feed:
    """The caller's side of one contender. `window` batches are kept in flight on each lane.

    Without a `slowdown`, which is that of its slowest emulated device, it is not watched.
    """

    lanes: list[Ends]
    window: int
    feeds: Feeds
    batch_size: int
    slowdown: float | None


@dataclass
class Rounds:
    """Samples or tokens with their seconds, and what else had the cores meanwhile."""

    watch: Watch | None
    counted: list[tuple[int, float]] = field(default_factory=list)

    @classmethod
    def watched(cls, slowdown: float | None) -> "Rounds":
        return cls(Watch(slowdown, only_feeds=True) if slowdown else None)

    def timing(self) -> AbstractContextManager[None]:
        return self.watch.timing() if self.watch else nullcontext()

    @property
    def throughput(self) -> float:
        count, seconds = (sum(column) for column in zip(*self.counted, strict=True))
        return float(count / seconds)

    def figures(self, alone: list[float], loaded: list[float]) -> Measurements:
        rates = [count / seconds for count, seconds in self.counted]
        # Of many rounds, the odd one out does not count.
        low, high = np.percentile(rates, (10, 90), method="nearest").tolist()
        found: Measurements = {
            "throughput": self.throughput,
            "throughput_by_round": rates,
            "spread": (high - low) / self.throughput,
            "latency_ms": percentiles(alone),
            "loaded_latency_ms": percentiles(loaded),
            "latencies_ms": evenly_spaced(alone),
        }
        if self.watch:
            found["interference"] = self.watch.result()
        return found


class Client:
    """It is warm once it is made. Only `round` counts, for it and for the stages."""

    def __init__(self, feed: Feed, _: Progress) -> None:
        self._feed = feed
        self._window = feed.window * len(feed.lanes)
        self._lanes = [(Inbox(ends.incoming), Outbox(ends.outgoing)) for ends in feed.lanes]
        self._in_flight: deque[tuple[float, Inbox]] = deque()
        self._sent = 0
        while self._sent < self._window:
            self._send(UNTIMED)
        self._drain()
        self._one_at_a_time(_WARMING_SECONDS, len(self._lanes))
        self._rounds = Rounds.watched(feed.slowdown)
        self._alone, self._loaded = list[float](), list[float]()

    def trial(self, seconds: float) -> Trial:
        rounds = Rounds.watched(self._feed.slowdown)
        self._at_full_load(rounds, seconds, UNTIMED)
        was_disturbed = bool(rounds.watch and is_disturbed(rounds.watch.result()))
        return {"throughput": rounds.throughput, "was_disturbed": was_disturbed}

    def glimpse(self, seconds: float) -> Measurements:
        rounds = Rounds.watched(self._feed.slowdown)
        loaded = self._at_full_load(rounds, seconds, UNTIMED)
        return rounds.figures(self._one_at_a_time(0), loaded)

    def round(self, seconds: float, is_last: bool) -> float:
        traced = _TRACED_BATCHES if is_last else 0
        self._loaded += self._at_full_load(self._rounds, seconds, TIMED, traced)
        self._alone += self._one_at_a_time(seconds * _LATENCY_SHARE)
        samples, elapsed = self._rounds.counted[-1]
        return samples / elapsed

    def stop(self) -> Measurements:
        for inbox, outbox in self._lanes:
            outbox.send((STOP, self._sent, 0))
            inbox.receive()
        return self._rounds.figures(self._alone, self._loaded)

    def _send(self, mode: int) -> None:
        inbox, outbox = self._lanes[self._sent % len(self._lanes)]
        self._in_flight.append((now := time.monotonic(), inbox))
        outbox.send((mode, self._sent, now), self._feed.feeds, are_constant=True)
        self._sent += 1

    def _collect(self) -> float:
        sent_at, inbox = self._in_flight.popleft()
        sleep_until(inbox.receive()[0][2])
        inbox.release()
        return time.monotonic() - sent_at

    def _drain(self) -> None:
        while self._in_flight:
            self._collect()

    def _one_at_a_time(
        self, seconds: float, fewest: int = _FEWEST_LATENCIES_A_ROUND
    ) -> list[float]:
        latencies: list[float] = []
        end = time.monotonic() + seconds
        while len(latencies) < fewest or time.monotonic() < end:
            self._send(UNTIMED)
            latencies.append(self._collect())
        return latencies

    def _at_full_load(
        self, rounds: Rounds, seconds: float, mode: int, traced: int = 0
    ) -> list[float]:
        """The clock runs only while the pipeline is full, so filling and draining do not count."""
        latencies: list[float] = []
        with rounds.timing():
            for _ in range(self._window):
                self._send(UNTIMED)
            for _ in range(self._window - 1):
                self._collect()
                self._send(UNTIMED)
            start = time.monotonic()
            while len(latencies) < 2 * self._window or time.monotonic() < start + seconds:
                for _ in self._lanes:  # replicas finish together, so each counts equally often
                    latencies.append(self._collect())
                    self._send(TRACED if len(latencies) <= traced else mode)
            elapsed = time.monotonic() - start
        rounds.counted.append((len(latencies) * self._feed.batch_size, elapsed))
        self._drain()
        return latencies


def evenly_spaced(seconds: list[float]) -> list[float]:
    """Enough of them for a histogram, in milliseconds."""
    stride = math.ceil(len(seconds) / _MOST_LATENCIES_SHOWN)
    return [round(value * 1e3, 4) for value in seconds[::stride]]


def percentiles(seconds: list[float]) -> Percentiles:
    p50, p95, p99 = (np.percentile(seconds, (50, 95, 99)) * 1e3).tolist()
    return {"p50": p50, "p95": p95, "p99": p99, "count": len(seconds)}
