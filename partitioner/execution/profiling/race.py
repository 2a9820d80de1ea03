"""A first look at each runtime, so that those far behind are not profiled in depth."""

import time
from collections.abc import Sequence

from partitioner.errors import StagecutError
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import engines_of
from partitioner.execution.executors.base import Process
from partitioner.execution.executors.local import LocalExecutor
from partitioner.execution.processes.task import Task
from partitioner.execution.profiling.timing import Bundle
from partitioner.execution.workload import Workload
from partitioner.plan.runtimes import Runtime
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.timing import load_calls

# One that is less far behind may still be the fastest for some stage.
FAR_BEHIND = 1.6
_SECONDS, _FEWEST_CALLS = 0.15, 3


def run(work: Workload, wholes: dict[Runtime, Bundle]) -> dict[Runtime, float]:
    """Their seconds for a batch."""
    modules = work.model.source.modules
    processes = [
        Process("Timing", Task(_seconds, whole, work.feeds, modules).using(*engines_of(whole[1])))
        for whole in wholes.values()
    ]
    work.progress.update(0, f"Trying {', '.join(runtime.label for runtime in wholes)}")
    try:
        with LocalExecutor(work.progress) as executor:
            return dict(zip(wholes, executor.run(processes), strict=True))
    except StagecutError:
        return {}  # timed alone, each shows whose fault it is


def losers(raced: dict[Runtime, float], best: float) -> list[Runtime]:
    """`best` are the seconds of a runtime that is profiled already."""
    limit = FAR_BEHIND * min([best, *raced.values()])
    return [runtime for runtime, seconds in raced.items() if seconds > limit]


def _seconds(_: Progress, whole: Bundle, feeds: Feeds, modules: Sequence[str]) -> float:
    """Processor time on one thread, so that all can run at once, and while others still load."""
    (call,) = load_calls(*whole, feeds, 1, modules, None, blaming)
    laps: list[float] = []
    while len(laps) < _FEWEST_CALLS or sum(laps) < _SECONDS:
        start = time.process_time()
        call()
        laps.append(time.process_time() - start)
    return sorted(laps)[len(laps) // 2]
