"""How fast the machine runs a whole model just now, timed as a profile times it."""

import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from partitioner.execution.bundle.inference import blaming
from partitioner.execution.profiling.timing import Bundle
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.cores import available_cores
from partitioner.runtime.timing import load_calls, time_turn


def _serve(link: Connection, core: int, whole: Bundle, feeds: Feeds) -> None:
    os.sched_setaffinity(0, [core])
    calls = load_calls(*whole, feeds, 1, (), None, blaming)
    while link.recv():
        link.send(float(time_turn(calls).sum()))


@contextmanager
def yardstick(whole: Bundle, feeds: Feeds) -> Iterator[Callable[[], float]]:
    """Each call is one short turn on two cores at once, and gives the seconds for a batch."""
    context, links, processes = multiprocessing.get_context("spawn"), [], []
    for core in available_cores()[:2]:
        ours, theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(theirs, core, whole, feeds)))
        processes[-1].start()
        links.append(ours)
        theirs.close()

    def turn() -> float:
        for link in links:
            link.send(True)
        return statistics.fmean([link.recv() for link in links])

    try:
        turn()  # they have loaded
        yield turn
    finally:
        for process in processes:
            process.kill()
            process.join()
