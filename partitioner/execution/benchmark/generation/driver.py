"""Holds conversations with pipelines and times their tokens. This runs in a child process.

All prompts are read before any stream goes on, so that neither figure has part of the other in it.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from typing_extensions import TypedDict

from partitioner.execution.benchmark.driver import (
    FEWEST_ROUNDS,
    ROUND_SECONDS,
    StreamsPoint,
    evenly_spaced,
    percentiles,
)
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.ring import (
    PROMPTS,
    TOKENS,
    TRACED,
    UNTIMED,
    ChannelRing,
)
from partitioner.execution.bundle.manifest import Wiring
from partitioner.progress import Progress
from partitioner.runtime.channel import End
from partitioner.runtime.generation.scheduler import Request, Scheduler
from partitioner.wording import plural


@dataclass(frozen=True)
class Talker:
    """The caller's side of one contender. If it `fills`, its caches end up at the full context."""

    name: str
    manifest: Wiring
    outgoing: End
    incoming: End
    lanes: int
    fills: bool


class Timed(TypedDict):
    point: StreamsPoint
    throughput_by_round: list[float]
    gaps_ms: list[float]


@dataclass
class _Times:
    """Seconds. `gaps` has, for each stream of each conversation, those between its tokens."""

    reading: float = 0.0
    firsts: list[float] = field(default_factory=list)
    gaps: list[list[float]] = field(default_factory=list)
    rounds: list[tuple[int, float]] = field(default_factory=list)


def seeded_prompts(vocabulary: int, count: int, length: int, seed: int) -> list[list[int]]:
    random = np.random.default_rng(seed)
    return [random.integers(vocabulary, size=length).tolist() for _ in range(count)]


class _Client:
    def __init__(self, talker: Talker, load: Load) -> None:
        self.talker, self._load, self._asked = talker, load, 0
        self.ring = ChannelRing(talker.outgoing, talker.incoming, talker.lanes)
        logits = talker.manifest["tensors"][talker.manifest["generation"]["logits"]]
        self._vocabulary = (logits["example"] or [1])[-1]
        self.times = _Times()

    def _begin(self, streams: int, length: int) -> tuple[Scheduler, list[list[int]]]:
        """A new scheduler knows of no cache that it could reuse."""
        self._asked += 1
        scheduler = Scheduler(self.ring, self.talker.manifest, self._load.context, streams)
        return scheduler, seeded_prompts(self._vocabulary, streams, length, self._asked)

    def _answer(
        self, scheduler: Scheduler, prompts: Sequence[list[int]], count: int, mode: int
    ) -> tuple[list[Request], float]:
        self.ring.mode, start = mode, time.perf_counter()
        requests = [scheduler.submit(Request(prompt, count, started=start)) for prompt in prompts]
        for request in requests:
            scheduler.wait(request)
        return requests, time.perf_counter() - start

    def talk(self, streams: int, seconds: float, mode: int) -> float:
        """One round, of as many conversations as fit in it. Gives its throughput."""
        load, times, tokens, spent = self._load, self.times, 0, 0.0
        end = time.monotonic() + seconds
        while not tokens or time.monotonic() < end:
            scheduler, prompts = self._begin(streams, load.prompt_tokens)
            read, reading = self._answer(
                scheduler, prompts, 1, UNTIMED if mode == UNTIMED else PROMPTS
            )
            # As follow-ups, these take up their caches, and compute only the last token.
            begun = [[*request.prompt, *request.tokens] for request in read]
            written, writing = self._answer(scheduler, begun, load.new_tokens - 1, mode)
            times.reading += reading
            times.firsts += [request.times[0] - request.started for request in read]
            times.gaps += [np.diff([each.started, *each.times]).tolist() for each in written]
            tokens, spent = tokens + sum(len(each.tokens) for each in written), spent + writing
        times.rounds.append((tokens, spent))
        return tokens / spent

    def fill(self, progress: Progress) -> None:
        """Each part follows up the last. The final token is a step that the streams share."""
        streams, context = self._load.streams, self._load.context
        scheduler, prompts = self._begin(streams, context)
        part = self.talker.manifest["generation"]["chunk"] * self.ring.lanes
        message = f"Filling {plural(streams, 'stream')} to {context:,} tokens, for the memory"
        for length in (*range(part, context - 1, part), context - 1, context):
            progress.update((length - part) / context, message)
            self._answer(scheduler, [prompt[:length] for prompt in prompts], 1, UNTIMED)

    def timed(self, streams: int) -> Timed:
        times = self.times
        tokens, seconds = (sum(column) for column in zip(*times.rounds, strict=True))
        gaps = [gap for stream in times.gaps for gap in stream]
        read = len(times.firsts) * self._load.prompt_tokens
        return {
            "point": {
                "streams": streams,
                "throughput": tokens / seconds,
                "prompt_tokens_per_second": read / times.reading,
                "time_to_first_token_ms": percentiles(times.firsts),
                "time_between_tokens_ms": percentiles(gaps),
                "token_gaps_ms": (np.median(times.gaps, axis=0) * 1e3).round(4).tolist(),
            },
            "throughput_by_round": [count / span for count, span in times.rounds],
            "gaps_ms": evenly_spaced(gaps),
        }


def drive_streams(
    progress: Progress,
    talkers: Sequence[Talker],
    load: Load,
    counts: Sequence[int],
    seconds: float,
    live: bool,
) -> list[list[Timed]]:
    """For each talker, at each count of streams. The stages count only the last of those."""
    clients = [_Client(talker, load) for talker in talkers]
    filled = [client for client in clients if client.talker.fills]
    results: list[list[Timed]] = [[] for _ in clients]
    progress.update(0, "Loading the stages")
    for number, streams in enumerate(counts):
        with progress.span(0, 0.7 if filled else 1), progress.part(number, len(counts)):
            budget = seconds if streams == load.streams else seconds / 3
            _take_turns(progress, clients, streams, budget, streams == counts[-1], live)
        for client, own in zip(clients, results, strict=True):
            own.append(client.timed(streams))
    for client in filled:
        with progress.span(0.7, 1):
            client.fill(progress)
    for client in clients:
        client.ring.close()
    return results


def _take_turns(
    progress: Progress,
    clients: Sequence[_Client],
    streams: int,
    seconds: float,
    is_counted: bool,
    live: bool,
) -> None:
    what, longest = plural(streams, "stream"), ROUND_SECONDS
    progress.update(0, f"Warming up with {what}")
    for client in clients:
        start = time.monotonic()
        client.talk(streams, 0, UNTIMED)
        longest = max(longest, time.monotonic() - start)
        client.times = _Times()
    rounds = max(FEWEST_ROUNDS, round(seconds / longest))
    for number in range(1, rounds + 1):
        progress.update(number / (rounds + 1), f"Measuring {what}, round {number} of {rounds}")
        mode = (TRACED if number == rounds else TOKENS) if is_counted else UNTIMED
        for client in clients:
            throughput = client.talk(streams, seconds / rounds, mode)
            if live:
                name = client.talker.name
                progress.metric(series=name, round=number, throughput=throughput, streams=streams)
