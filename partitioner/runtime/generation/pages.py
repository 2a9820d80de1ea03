"""Huge pages for packed weights. Each step streams them all, and so misses the TLB at each page."""

import ctypes
import re
import sys
from pathlib import Path

_HUGE_BYTES, _PAGE_BYTES = 2**21, 2**12
_MADV_COLLAPSE = 25  # since Linux 6.1; earlier kernels refuse it, and nothing changes
_ANONYMOUS = re.compile(rb"^(\w+)-(\w+) rw-p 0+ 00:00 0 *(?:\[heap\])?$", re.MULTILINE)


def use_huge_pages() -> None:
    """Only where nearly all pages are in use, so that the process takes hardly more memory."""
    if sys.platform != "linux":
        return
    libc, present = ctypes.CDLL(None), ctypes.create_string_buffer(_HUGE_BYTES // _PAGE_BYTES)
    for start, end in _ANONYMOUS.findall(Path("/proc/self/maps").read_bytes()):
        for block in range(-(-int(start, 16) // _HUGE_BYTES), int(end, 16) // _HUGE_BYTES):
            span = ctypes.c_void_p(block * _HUGE_BYTES), ctypes.c_size_t(_HUGE_BYTES)
            if libc.mincore(*span, present) == 0 and present.raw.count(1) > 0.9 * len(present):
                libc.madvise(*span, _MADV_COLLAPSE)
