"""The memory of this process."""

import ctypes

import psutil
from typing_extensions import TypedDict

from partitioner.runtime.memory import peak_bytes


class MemoryUse(TypedDict):
    peak_memory_bytes: int
    memory_above_idle_bytes: int


class MemoryMeter:
    """Made when a process holds nothing but the imported frameworks."""

    def __init__(self) -> None:
        self._idle = int(psutil.Process().memory_info().rss)

    def report(self) -> MemoryUse:
        peak = peak_bytes()
        return {"peak_memory_bytes": peak, "memory_above_idle_bytes": max(0, peak - self._idle)}


def give_back_freed() -> None:
    """glibc keeps what was freed between blocks that are still in use."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
