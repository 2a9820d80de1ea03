"""The share of the cores that a benchmark says it lost, beside the throughput that it did lose."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import fmean

import partitioner
from benchmarks.goals import at_least, at_most
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.driver import Client
from partitioner.execution.benchmark.measure import runner_of
from partitioner.execution.benchmark.runner import Runner, Track
from partitioner.execution.interference import TOLERATED
from partitioner.execution.workload import workload
from partitioner.progress import Progress
from partitioner.runtime.cores import available_cores
from partitioner.wording import plural

ROUNDS, SECONDS = 3, 1.0
_SETTLING_SECONDS = 0.5


@contextmanager
def _busy(count: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(count):
            # Each is a session, as other programs are. Linux may share the cores out by session.
            loop = subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True)
            running.enter_context(loop)
            running.callback(loop.kill)
        time.sleep(_SETTLING_SECONDS if count else 0)
        yield


def _compare(runner: Runner[Client], counts: list[int]) -> None:
    """The counts of busy processes take turns. The first is none."""
    rates: dict[int, list[float]] = {count: [] for count in counts}
    shares: dict[int, list[float]] = {count: [] for count in counts}
    for count in counts * ROUNDS:
        with _busy(count):
            figures = runner.ask(Client.glimpse, SECONDS)
        rates[count].append(figures["throughput"])
        shares[count].append(100 * figures["interference"]["share"])
    quiet, limit = fmean(rates[0]), 100 * TOLERATED
    what = "  per cent of the cores' time lost beside"
    at_most(f"{what} nothing", fmean(shares[0]), limit, f"{quiet:.1f} samples/s")
    for count in counts[1:]:
        loss = f"the throughput fell by {1 - fmean(rates[count]) / quiet:.0%}"
        at_least(f"{what} {plural(count, 'busy process')}", fmean(shares[count]), limit, loss)


def main() -> None:
    model, cores = partitioner.load("zoo:mobilenet-v2"), len(available_cores())
    with workload(model, batch_of(model, 1), 1, Progress()) as work:
        # In the second, stages share cores, and so queue behind each other.
        for stages, counts in ((cores, [0, 1, cores, 3 * cores]), (2 * cores, [0, cores])):
            print(f"  MobileNetV2 in {plural(stages, 'stage')} on LiteRT")
            plan = partitioner.Plan.balanced(model, stages, "litert")
            pipeline = pipeline_contender(work, "pipeline", plan)
            with Track(work.progress) as track:
                _compare(runner_of(work, track, pipeline), sorted(set(counts)))
