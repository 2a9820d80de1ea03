"""Holds conversations with a pipeline and times its tokens. This runs in a child process.

All prompts are read before any stream goes on, so that neither figure has part of the other in it.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from partitioner.execution.benchmark.driver import Measurements, Rounds, percentiles
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.ring import (
    PROMPTS,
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
    """The caller's side of one contender. If it `fills`, its caches end up at the full context.

    `slowdown` is as in a `Feed`.
    """

    manifest: Wiring
    outgoing: End
    incoming: End
    lanes: int
    fills: bool
    slowdown: float | None


@dataclass
class _Times:
    """Seconds. `gaps` has, for each stream of each conversation, those between its tokens."""

    rounds: Rounds
    reading: float = 0.0
    firsts: list[float] = field(default_factory=list)
    gaps: list[list[float]] = field(default_factory=list)


def seeded_prompts(vocabulary: int, count: int, length: int, seed: int) -> list[list[int]]:
    random = np.random.default_rng(seed)
    return [random.integers(vocabulary, size=length).tolist() for _ in range(count)]


class Client:
    def __init__(self, talker: Talker, load: Load, progress: Progress) -> None:
        self.talker, self._load, self._progress, self._asked = talker, load, progress, 0
        self.ring = ChannelRing(talker.outgoing, talker.incoming, talker.lanes)
        logits = talker.manifest["tensors"][talker.manifest["generation"]["logits"]]
        self._vocabulary = (logits["example"] or [1])[-1]
        self.times = _Times(Rounds(None))

    def warm_up(self, streams: int) -> float:
        """Gives the seconds of one conversation. The rounds that follow are counted anew."""
        start, self.times = time.monotonic(), _Times(Rounds(None))
        self.talk(streams, 0, UNTIMED)
        self._count_anew()
        return time.monotonic() - start

    def _count_anew(self) -> None:
        self.times = _Times(Rounds.watched(self.talker.slowdown))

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
        with self.times.rounds.timing():
            tokens, spent = self._converse(streams, seconds, mode)
        self.times.rounds.counted.append((tokens, spent))
        return tokens / spent

    def _converse(self, streams: int, seconds: float, mode: int) -> tuple[int, float]:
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
        return tokens, spent

    def stop(self) -> None:
        if self.talker.fills:
            self._fill()
        self.ring.close()

    def _fill(self) -> None:
        """Each part follows up the last. The final token is a step that the streams share."""
        streams, context = self._load.streams, self._load.context
        scheduler, prompts = self._begin(streams, context)
        part = self.talker.manifest["generation"]["chunk"] * self.ring.lanes
        message = f"Filling {plural(streams, 'stream')} to {context:,} tokens, for the memory"
        for length in (*range(part, context - 1, part), context - 1, context):
            self._progress.update((length - part) / context, message)
            self._answer(scheduler, [prompt[:length] for prompt in prompts], 1, UNTIMED)

    def timed(self, streams: int) -> Measurements:
        """Of the rounds since the last time."""
        times = self.times
        self._count_anew()
        gaps = [gap for stream in times.gaps for gap in stream]
        figures, firsts = times.rounds.figures(gaps, gaps), percentiles(times.firsts)
        reading = len(times.firsts) * self._load.prompt_tokens / times.reading
        figures["prompt_tokens_per_second"] = reading
        figures["time_to_first_token_ms"] = firsts["p50"]
        figures["by_streams"] = [
            {
                "streams": streams,
                "throughput": figures["throughput"],
                "prompt_tokens_per_second": reading,
                "time_to_first_token_ms": firsts,
                "time_between_tokens_ms": figures["latency_ms"],
                "token_gaps_ms": (np.median(times.gaps, axis=0) * 1e3).round(4).tolist(),
            }
        ]
        return figures
