"""Weights that stay mapped from disk take memory only where they have been read."""

import ctypes
import mmap
import sys
from pathlib import Path

import psutil


def page_in(folder: Path) -> None:
    """Read all that is mapped of its files. A short run meets only a few rows of an embedding."""
    if sys.platform != "linux":
        return
    for region in psutil.Process().memory_maps(grouped=False):
        if Path(region.path).parent == folder.resolve():
            start, end = (int(address, 16) for address in region.addr.split("-"))
            for page in range(start, end, mmap.PAGESIZE):
                ctypes.string_at(page, 1)
