"""The system's running totals of where the time of some cores and processes went."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

_PROC, _GROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# For versions 2 and 1 of control groups: the mount, the counter and its unit in seconds.
_VERSION_2, _VERSION_1 = ("", "throttled_usec", 1e-6), ("cpu", "throttled_time", 1e-9)


@dataclass(frozen=True)
class Counters:
    """Seconds, summed over the cores or the processes' threads.

    `counted` is all that the system has booked on the cores. The processes `ran`, and `queued` for
    a core, which only Linux tells. Their container was `throttled`. `faults` are pages that they
    had to read from disk.
    """

    clock: float
    counted: float
    idle: float
    on_disk: float
    stolen: float
    ran: float
    queued: float | None
    throttled: float
    faults: int


def read(
    cores: Sequence[int], processes: Sequence[psutil.Process], feeder: int | None = None
) -> Counters:
    """The process `feeder` is left out of `queued`."""
    times = [own for core, own in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
    threads = [
        (ran, 0.0 if process.pid == feeder else queued)
        for process in processes
        for ran, queued in _threads(process.pid)
    ]
    return Counters(
        clock=time.monotonic(),
        counted=sum(map(sum, times)),
        idle=sum(own.idle for own in times),
        on_disk=sum(getattr(own, "iowait", 0.0) for own in times),
        stolen=sum(getattr(own, "steal", 0.0) for own in times),
        ran=sum(ran for ran, _ in threads) or sum(map(_coarse_seconds, processes)),
        queued=sum(queued for _, queued in threads) if threads else None,
        throttled=max(_throttled(), default=0.0),
        faults=sum(_faults(process.pid) for process in processes),
    )


def _threads(pid: int) -> Iterator[tuple[float, float]]:
    with contextlib.suppress(OSError):
        for folder in (_PROC / str(pid) / "task").iterdir():
            with contextlib.suppress(OSError):
                ran, queued, _ = (folder / "schedstat").read_bytes().split()
                yield int(ran) / 1e9, int(queued) / 1e9


def _coarse_seconds(process: psutil.Process) -> float:
    try:
        times = process.cpu_times()
    except psutil.Error:
        return 0.0
    return float(times.user + times.system)


def _faults(pid: int) -> int:
    try:
        return int((_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()[9])
    except OSError:
        return 0


def _throttled() -> Iterator[float]:
    """A control group is also held to its ancestors' limits. A container's own is the root."""
    membership = _PROC / "self" / "cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount, counter, unit = _VERSION_1 if controllers else _VERSION_2
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError, KeyError):  # not in view, or without a limit
                lines = (_GROUPS / mount / group / "cpu.stat").read_text().splitlines()
                yield int(dict(map(str.split, lines))[counter]) * unit
