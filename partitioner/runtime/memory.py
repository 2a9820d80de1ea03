"""The memory of this process."""

import contextlib
import ctypes
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Left to itself, glibc raises the second threshold up to this, and the first to twice as much.
_USUAL_MAPPED_BYTES = 32 * 1024**2


def peak_bytes() -> int:
    """The most that it has held. 0 on Windows, where Python does not tell."""
    if sys.platform == "win32":
        return 0
    if sys.platform != "linux":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


@functools.cache
def _glibc() -> Any:
    library = ctypes.CDLL(None) if sys.platform == "linux" else None
    return library if hasattr(library, "malloc_trim") else None


def give_back_freed() -> None:
    """glibc keeps what was freed between blocks that are still in use."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


def map_large_blocks() -> None:
    """Slower, but freed arrays go back to the system at once, and leave no holes in the heap."""
    if glibc := _glibc():
        glibc.mallopt(_M_MMAP_THRESHOLD, 256 * 1024)


@contextlib.contextmanager
def loading_weights(is_alone: bool) -> Iterator[None]:
    """Loading copies each weight several times, and the holes would be the process's peak.

    Only a stage that `is_alone` in its process changes how that allocates.
    """
    if is_alone:
        map_large_blocks()
    try:
        yield
    finally:
        if is_alone and (glibc := _glibc()):
            glibc.mallopt(_M_MMAP_THRESHOLD, _USUAL_MAPPED_BYTES)
            glibc.mallopt(_M_TRIM_THRESHOLD, 2 * _USUAL_MAPPED_BYTES)
        give_back_freed()
