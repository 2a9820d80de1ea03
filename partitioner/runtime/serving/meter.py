"""What a server has done lately, second by second."""

import contextlib
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from starlette.requests import ClientDisconnect

from .refusals import explained
from .remote import Call

HISTORY_SECONDS = 120
# Rates are over the first span, and times over the second.
RATE_SECONDS, TIME_SECONDS = 10, 60


@dataclass
class _Second:
    number: int
    latencies: list[float] = field(default_factory=list)
    failed: int = 0
    tokens: int = 0
    # For each stage: calls, seconds computing, seconds travelling, and bytes.
    stages: dict[int, Any] = field(default_factory=lambda: defaultdict(lambda: np.zeros(4)))


class Meter:
    def __init__(self) -> None:
        self._lock, self._started = threading.Lock(), time.monotonic()
        self._seconds: deque[_Second] = deque(maxlen=HISTORY_SECONDS + 1)
        self._totals = dict.fromkeys(("answered", "failed", "refused", "abandoned"), 0)

    def _now(self) -> _Second:
        number = int(time.monotonic() - self._started)
        first = self._seconds[-1].number + 1 if self._seconds else 0
        self._seconds.extend(map(_Second, range(max(first, number - HISTORY_SECONDS), number + 1)))
        return self._seconds[-1]

    @contextlib.contextmanager
    def request(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except Exception as error:
            self.end(started, error)
            raise
        self.end(started)

    def end(self, started: float, error: BaseException | None = None) -> None:
        with self._lock:
            if error is None:
                self._totals["answered"] += 1
                self._now().latencies.append(time.monotonic() - started)
            elif isinstance(error, ClientDisconnect):
                self._totals["abandoned"] += 1
            elif explained(error)[0] < 500:
                self._totals["refused"] += 1
            else:
                self._totals["failed"] += 1
                self._now().failed += 1

    def add_tokens(self, count: int) -> None:
        with self._lock:
            self._now().tokens += count

    def add_call(self, call: Call) -> None:
        with self._lock:
            self._now().stages[call.index] += (1, call.compute, call.transfer, call.bytes)

    def figures(self) -> dict[str, Any]:
        """`history` ends with the last whole second."""
        with self._lock:
            self._now()
            *whole, _ = seconds = list(self._seconds)
            recent, span = whole[-RATE_SECONDS:], max(1, min(len(whole), RATE_SECONDS))
            latencies = [each for second in seconds[-TIME_SECONDS:] for each in second.latencies]
            return {
                "requests": dict(self._totals),
                "requests_per_second": sum(len(second.latencies) for second in recent) / span,
                "tokens_per_second": sum(second.tokens for second in recent) / span,
                "latency_ms": {f"p{n}": _percentile_ms(latencies, n) for n in (50, 95)},
                "history": [
                    {
                        "requests": len(second.latencies),
                        "failed": second.failed,
                        "tokens": second.tokens,
                        "latency_ms": _percentile_ms(second.latencies, 50),
                    }
                    for second in whole
                ],
            }

    def stage_figures(self, count: int) -> list[dict[str, float | None]]:
        """Means for a call. `share` is the stage's part of all the computing."""
        sums = np.zeros((count, 4))
        with self._lock:
            self._now()
            for second in list(self._seconds)[-TIME_SECONDS:]:
                for index, own in second.stages.items():
                    sums[index] += own
        total = float(sums[:, 1].sum())
        return [
            {
                "share": compute / total if total else None,
                "compute_ms": 1e3 * compute / calls if calls else None,
                "transfer_ms": 1e3 * transfer / calls if calls else None,
                "bytes": size / calls if calls else None,
            }
            for calls, compute, transfer, size in sums.tolist()
        ]


def _percentile_ms(seconds: list[float], percent: int) -> float | None:
    return 1e3 * sorted(seconds)[math.ceil(len(seconds) * percent / 100) - 1] if seconds else None
