"""How much more memory this process and its children may take."""

import contextlib
import math
import resource
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For versions 2 and 1: the mount, the files of the limit and the use, and the counters' prefix.
_VERSION_2 = ("", "memory.max", "memory.current", "")
_VERSION_1 = ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")


@dataclass(frozen=True)
class Headroom:
    """In bytes, for all processes together and for each one. Swap does not count."""

    total: int
    each: float = math.inf


def headroom() -> Headroom:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    each = min((limit for limit in limits if limit != resource.RLIM_INFINITY), default=math.inf)
    return Headroom(min([psutil.virtual_memory().available, *_left_in_groups()]), each)


def _left_in_groups() -> Iterator[int]:
    """A control group is also held to its ancestors' limits. A container's own is the root."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, used, prefix = _VERSION_1 if controllers else _VERSION_2
        own = PurePosixPath(path.lstrip("/"))
        for folder in (_GROUPS / mount / group for group in (own, *own.parents)):
            with contextlib.suppress(OSError, ValueError):  # not in view, or "max"
                left = int((folder / limit).read_text()) - int((folder / used).read_text())
                counters = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # Cached files count as used, but give way.
                cached = (counters.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield max(0, left + sum(map(int, cached)))
