"""One clock for all processes of a job, so that their timelines line up across machines."""

import time

_offset = 0.0


def shift(offset: float) -> None:
    global _offset
    _offset = offset


def now() -> float:
    return time.monotonic() + _offset
