"""The memory of this process."""

import ctypes
import re
import resource
import sys
from pathlib import Path

import psutil
from typing_extensions import TypedDict


class MemoryUse(TypedDict):
    peak_memory_bytes: int
    memory_above_idle_bytes: int


class MemoryMeter:
    """Made when a process holds nothing but the imported frameworks."""

    def __init__(self) -> None:
        self._idle = int(psutil.Process().memory_info().rss)

    def report(self, mapped_from: Path | None = None) -> MemoryUse:
        """Files that are `mapped_from` a folder count in full: an embedding is read in row by row,
        so how much of it is in memory depends on the words so far."""
        peak = _peak_bytes()
        if mapped_from and sys.platform == "linux":
            process, folder = psutil.Process(), mapped_from.resolve()
            maps = [m for m in process.memory_maps() if Path(m.path).is_relative_to(folder)]
            peak = max(peak, process.memory_info().rss + sum(m.size - m.rss for m in maps))
        return {"peak_memory_bytes": peak, "memory_above_idle_bytes": max(0, peak - self._idle)}


def give_back_freed() -> None:
    """glibc keeps what was freed between blocks that are still in use."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024
