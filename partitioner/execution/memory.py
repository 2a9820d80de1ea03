"""What a child reports of its own memory."""

import psutil
from typing_extensions import TypedDict

from partitioner.runtime.memory import give_back_freed as give_back_freed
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
