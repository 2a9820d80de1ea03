"""Weights that stay mapped from disk take memory only where they have been read."""

import ctypes
import mmap
import os
import sys
from pathlib import Path


def page_in(folder: Path) -> None:
    """Read all that is mapped of its files. A short run meets only a few rows of an embedding."""
    if sys.platform != "linux":
        return
    own = os.fsencode(folder.resolve())
    # psutil's list of regions takes 2 MB, which is a third of a small stage.
    for region in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, *_, path = region.split(maxsplit=5)
        if os.path.dirname(path) == own:  # noqa: PTH120
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            for page in range(start, end, mmap.PAGESIZE):
                ctypes.string_at(page, 1)
