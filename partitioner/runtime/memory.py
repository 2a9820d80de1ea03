"""The most memory that this process has held."""

import re
import sys
from pathlib import Path


def peak_bytes() -> int:
    """0 on Windows, where Python does not tell."""
    if sys.platform == "win32":
        return 0
    if sys.platform != "linux":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert found is not None
    return int(found[1]) * 1024
