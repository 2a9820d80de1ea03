"""How much of the time that timed processes wanted a core went to something else."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import psutil
from typing_extensions import TypedDict

from partitioner.execution import counters
from partitioner.execution.counters import Counters
from partitioner.execution.processes import siblings
from partitioner.runtime.cores import available_cores

# A desktop, or the dashboard with its browser, takes less than this.
TOLERATED = 0.1
_TICK_SECONDS = 0.01  # in which the system books a core's time
_MOST_FAULT_SECONDS = 0.01
# What each cause did, and what to do about it.
_CAUSES = {
    "others": ("other programs took", "Stop them, or wait until they are done"),
    "stolen": ("the host of this virtual machine took", "Use a machine with cores of its own"),
    "throttled": ("the container's CPU limit took", "Raise it, or give the container whole cores"),
    "paging": ("reading memory back from disk took", "Free some memory"),
}


class Interference(TypedDict):
    """`share` of the time that the processes wanted to run, they could not. It is the sum of what
    went to `others`, was `stolen` by a virtual machine's host, was `throttled` by a container's
    limit, and was spent `paging`."""

    share: float
    others: float
    stolen: float
    throttled: float
    paging: float


class Watch:
    """Watches this child, the children of its group that started before it, and all of theirs.

    So it belongs in the child that starts last, once all have loaded what they time. Where
    an emulated device stretches each moment of work, `slowdown` says by how much. A child that
    `only_feeds` the others queues behind them all the time, which then does not count.
    """

    def __init__(self, slowdown: float = 1.0, only_feeds: bool = False) -> None:
        self._slowdown, self._feeder = slowdown, os.getpid() if only_feeds else None
        self._processes: list[psutil.Process] = []
        self._cores = set(available_cores())
        self._spans: list[tuple[Counters, Counters]] = []
        for pid in (os.getpid(), *siblings.earlier()):
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                self._processes += [process, *process.children(recursive=True)]
                if hasattr(process, "cpu_affinity"):
                    self._cores.update(process.cpu_affinity())

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        """Such spans add up. No watched process may end within one."""
        before = self._read()
        yield
        self._spans.append((before, self._read()))

    def _read(self) -> Counters:
        return counters.read(sorted(self._cores), self._processes, self._feeder)

    def result(self) -> Interference:
        return between(self._spans, len(self._cores), self._slowdown)


def between(
    spans: Sequence[tuple[Counters, Counters]], cores: int, slowdown: float = 1.0
) -> Interference:
    ran = sum(max(0.0, after.ran - before.ran) for before, after in spans)
    losses = [_lost(before, after, cores) for before, after in spans]
    lost = [max(0.0, sum(column)) for column in zip((0.0,) * 4, *losses, strict=True)]
    elapsed = sum(after.clock - before.clock for before, after in spans)
    # Processes that mostly wait for a link lose little by a short delay.
    wanted = max(ran + sum(lost), elapsed / slowdown) or 1.0
    others, stolen, throttled, paging = (round(seconds / wanted, 4) for seconds in lost)
    share = round(sum(lost) / wanted, 4)
    return Interference(
        share=share, others=others, stolen=stolen, throttled=throttled, paging=paging
    )


def _lost(before: Counters, after: Counters, cores: int) -> tuple[float, float, float, float]:
    """Seconds for each cause."""
    capacity, ran = (after.clock - before.clock) * cores, max(0.0, after.ran - before.ran)
    throttled = min(after.throttled - before.throttled, max(0.0, capacity - ran))
    if after.counted - before.counted < capacity / 2:  # some sandboxes book nothing
        return 0.0, 0.0, throttled, 0.0
    on_disk, stolen = after.on_disk - before.on_disk, after.stolen - before.stolen
    idle = after.idle - before.idle + on_disk
    # Idle time is measured, where busy time is only sampled.
    foreign = capacity - idle - stolen - ran - _TICK_SECONDS
    # Others do harm only while ours queue, and ours also queue behind each other.
    if before.queued is None or after.queued is None:
        others = foreign - idle
    else:
        others = min(foreign, after.queued - before.queued)
    own_part = ran / (ran + max(0.0, foreign)) if ran else 0.0
    paging = min(on_disk, (after.faults - before.faults) * _MOST_FAULT_SECONDS)
    return others, stolen * own_part - _TICK_SECONDS, throttled, paging


def is_disturbed(found: Interference) -> bool:
    return found["share"] > TOLERATED


def explain(found: Interference) -> tuple[str, str]:
    """The main cause, as a clause, and its remedy, as a sentence without its full stop."""
    shares: dict[str, float] = {key: found[key] for key in _CAUSES}  # type: ignore[literal-required]
    cause, remedy = _CAUSES[max(shares, key=shares.__getitem__)]
    return f"{cause} {max(shares.values()):.0%} of the cores' time", remedy
