"""What this computer can lend."""

import contextlib
import math
import os
import platform
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

# This script and an idle node of Ray, with the worker that looks after a stage.
RAY_BYTES = 350_000_000
_GROUPS = Path("/sys/fs/cgroup")


def processor() -> str:
    """As the dashboard's profiles name theirs."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line for line in lines if line.startswith("model name")), platform.machine())


def _group_folders(controller: str, root: Path, membership: str) -> Iterator[Path]:
    """A limit on any control group above this process holds too. Both versions' layouts."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / controllers / group for group in (own, *own.parents))


def _numbers(*paths: Path) -> list[int]:
    """None where a file is missing or says 'max'."""
    try:
        return [int(word) for path in paths for word in path.read_text().split()]
    except (OSError, ValueError):
        return []


def _membership() -> str:
    with contextlib.suppress(OSError):
        return Path("/proc/self/cgroup").read_text()
    return ""


def cores(root: Path = _GROUPS, membership: str | None = None) -> int:
    counts = [len(os.sched_getaffinity(0))]
    for group in _group_folders("cpu", root, membership or _membership()):
        old = _numbers(group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us")
        if (quota := _numbers(group / "cpu.max") or old) and quota[0] > 0:
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)


def memory_limit(
    given: int | None, root: Path = _GROUPS, membership: str | None = None
) -> int | None:
    """None where only the computer's own size limits it."""
    limits = [] if given is None else [given]
    for group in _group_folders("memory", root, membership or _membership()):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    total = _bytes(Path("/proc/meminfo"), "MemTotal")
    return min((limit for limit in limits if limit < total), default=None)


def _bytes(path: Path, key: str) -> int:
    found = re.search(rf"^{key}:\s*(\d+) kB", path.read_text(errors="replace"), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0


def memory(lent: int | None, node_processes: Iterable[int]) -> dict[str, int]:
    """What other programs hold is not for stages, whatever the limit."""
    held = own = 0
    for pid in node_processes:
        with contextlib.suppress(OSError):
            command = Path(f"/proc/{pid}/cmdline").read_bytes()
            if not re.search(rb"^ray::|-packages/ray/|/ray_start\.py", command):
                held += _bytes(Path(f"/proc/{pid}/status"), "VmRSS")
                # Mapped weights count as available already.
                own += _bytes(Path(f"/proc/{pid}/status"), "RssAnon")
    room = _bytes(Path("/proc/meminfo"), "MemAvailable") + own
    # In steps, so that plans do not change with every report.
    room -= room % 2**26
    most = room if lent is None else min(room, lent)
    return {"memory_bytes": most, "free_memory_bytes": max(0, most - held)}
