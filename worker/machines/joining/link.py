"""Measures the link to the dashboard's computer, over TLS as tensors travel."""

import contextlib
import time
from collections.abc import Callable

from .contact import Contact

MOST_BYTES = 32 * 2**20
_LONG_ENOUGH_SECONDS = 0.4


def measure(ticket: str) -> dict[str, float]:
    with contextlib.closing(Contact(ticket, timeout=30)) as gate:
        round_trip = min(_timed(lambda: gate.send_bytes("GET", "/ping")) for _ in range(12))
        down = _rate(lambda size: gate.send_bytes("GET", f"/bytes/{size}"), round_trip)
        up = _rate(lambda size: gate.send_bytes("POST", "/bytes", bytes(size)), round_trip)
    return {"bandwidth_mbps": min(down, up) * 8e-6, "latency_ms": round_trip * 500}


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _rate(move: Callable[[int], object], round_trip: float) -> float:
    """Bytes a second, of a transfer long enough that slow starts and bursts do not count."""
    size = 2**15

    def seconds() -> float:
        taken = _timed(lambda: move(size))
        return max(taken - round_trip, taken / 2)

    # The better of two, since whatever else happens can only slow one down.
    while size < MOST_BYTES and (
        seconds() < _LONG_ENOUGH_SECONDS or seconds() < _LONG_ENOUGH_SECONDS
    ):
        size *= 2
    return size / min(seconds(), seconds())
