"""Feeds pipelines and times what comes out. This runs in a child process.

Contenders take turns in short rounds, so that a change in the machine's speed hits them alike.
"""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from partitioner.execution.benchmark.emulation import sleep_until
from partitioner.execution.benchmark.stage import STOP, TIMED, TRACED, UNTIMED
from partitioner.execution.channels import Ends, Inbox, Outbox
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds

ROUND_SECONDS = 1.0
FEWEST_ROUNDS = 3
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
    """

    throughput: float
    throughput_by_round: list[float]
    latency_ms: Percentiles
    loaded_latency_ms: Percentiles
    latencies_ms: list[float]
    # Only of a model that generates.
    prompt_tokens_per_second: NotRequired[float]
    time_to_first_token_ms: NotRequired[float]
    by_streams: NotRequired[list[StreamsPoint]]


@dataclass(frozen=True)
class Feed:
    """The caller's side of one contender. `window` batches are kept in flight on each lane."""

    name: str
    lanes: list[Ends]
    window: int


class _Client:
    def __init__(self, feed: Feed, feeds: Feeds) -> None:
        self.name = feed.name
        self._window, self._feeds = feed.window * len(feed.lanes), feeds
        self._lanes = [(Inbox(ends.incoming), Outbox(ends.outgoing)) for ends in feed.lanes]
        self._in_flight: deque[tuple[float, Inbox]] = deque()
        self._sent = 0
        self.rounds: list[tuple[int, float]] = []
        self.latencies: list[float] = []
        self.loaded_latencies: list[float] = []

    def _send(self, mode: int) -> None:
        inbox, outbox = self._lanes[self._sent % len(self._lanes)]
        self._in_flight.append((now := time.monotonic(), inbox))
        outbox.send((mode, self._sent, now), self._feeds)
        self._sent += 1

    def _collect(self) -> float:
        sent_at, inbox = self._in_flight.popleft()
        sleep_until(inbox.receive()[0][2])
        inbox.release()
        return time.monotonic() - sent_at

    def one_at_a_time(self, seconds: float) -> list[float]:
        latencies: list[float] = []
        end = time.monotonic() + seconds
        while len(latencies) < _FEWEST_LATENCIES_A_ROUND or time.monotonic() < end:
            self._send(UNTIMED)
            latencies.append(self._collect())
        return latencies

    def at_full_load(self, seconds: float, traced: int, mode: int = TIMED) -> None:
        """The clock runs only while the pipeline is full, so filling and draining do not count."""
        for _ in range(self._window):
            self._send(UNTIMED)
        for _ in range(self._window - 1):
            self._collect()
            self._send(UNTIMED)
        start, batches = time.monotonic(), 0
        while batches < 2 * self._window or time.monotonic() < start + seconds:
            self.loaded_latencies.append(self._collect())
            self._send(TRACED if batches < traced else mode)
            batches += 1
        self.rounds.append((batches, time.monotonic() - start))
        if mode == UNTIMED:
            self.rounds, self.loaded_latencies = [], []
        while self._in_flight:
            self._collect()

    def stop(self) -> None:
        for inbox, outbox in self._lanes:
            outbox.send((STOP, self._sent, 0))
            inbox.receive()


def drive(
    progress: Progress,
    pipelines: Sequence[Feed],
    feeds: Feeds,
    batch_size: int,
    seconds: float,
    live: bool,
) -> dict[str, Measurements]:
    clients = [_Client(feed, feeds) for feed in pipelines]
    progress.update(0, "Loading and warming up the stages")
    for client in clients:
        client.at_full_load(0, 0, UNTIMED)
        client.one_at_a_time(0.1)
    rounds = max(FEWEST_ROUNDS, round(seconds / ROUND_SECONDS))
    for number in range(rounds):
        progress.update(0.15 + 0.85 * number / rounds, f"Measuring, round {number + 1} of {rounds}")
        for client in clients:
            client.at_full_load(seconds / rounds, _TRACED_BATCHES if number == rounds - 1 else 0)
            client.latencies += client.one_at_a_time(seconds / rounds / 4)
            batches, elapsed = client.rounds[-1]
            throughput = batches * batch_size / elapsed
            if live:
                progress.metric(series=client.name, round=number + 1, throughput=throughput)
    for client in clients:
        client.stop()
    return {client.name: _measurements(client, batch_size) for client in clients}


def _measurements(client: _Client, batch_size: int) -> Measurements:
    batches, elapsed = (sum(column) for column in zip(*client.rounds, strict=True))
    return {
        "throughput": batches * batch_size / elapsed,
        "throughput_by_round": [count * batch_size / span for count, span in client.rounds],
        "latency_ms": percentiles(client.latencies),
        "loaded_latency_ms": percentiles(client.loaded_latencies),
        "latencies_ms": evenly_spaced(client.latencies),
    }


def evenly_spaced(seconds: list[float]) -> list[float]:
    """Enough of them for a histogram, in milliseconds."""
    stride = math.ceil(len(seconds) / _MOST_LATENCIES_SHOWN)
    return [round(value * 1e3, 4) for value in seconds[::stride]]


def percentiles(seconds: list[float]) -> Percentiles:
    p50, p95, p99 = (np.percentile(seconds, (50, 95, 99)) * 1e3).tolist()
    return {"p50": p50, "p95": p95, "p99": p99, "count": len(seconds)}
