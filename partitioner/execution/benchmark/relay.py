"""Stands in for a stage on a joined machine, whose server is the one that a deployment has there.

This runs in a child process.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any, TypeVar, cast

from partitioner.errors import StagecutError, summarise
from partitioner.execution.benchmark.emulation import sleep_until
from partitioner.execution.benchmark.stage import STOP, TRACED, UNTIMED, Carried
from partitioner.execution.benchmark.tally import Means, Passage, StageRun, Tally, Trace
from partitioner.execution.bundle.manifest import machine_of
from partitioner.execution.channels import Ends, Inbox, Outbox
from partitioner.execution.machines.hosting import Hosted, served_on
from partitioner.execution.processes.clock import now
from partitioner.execution.serving.stages import ServedStage
from partitioner.plan import joined
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.framing import PeerGoneError
from partitioner.runtime.serving.remote import Remote

# As in a deployment: one batch is received, one computed and one sent.
IN_FLIGHT = 3
_CHECKING_SECONDS = 0.5
_T = TypeVar("_T")


class Relay:
    def __init__(self, hosted: Hosted, stage: ServedStage) -> None:
        self._hosted, self._host = hosted, hosted.host
        self._joined = joined.find(
            str(machine_of(stage.manifest["stages"][stage.index]).machine_name)
        )
        self._was_shared, self._offset = self._host.is_shared(), self._host.clock_offset()
        # A stage that has left is not waited for, since the pause would be measured.
        self.remote = Remote(stage.manifest, stage.index, 0, self._joined.name)
        self._own = threading.local()
        self.remote.on_call = lambda call: setattr(self._own, "call", call)
        self.remote.link.connect(hosted.peer)

    def timed(self, work: Callable[[], _T]) -> tuple[_T, Passage]:
        """`work` makes one call of `remote`, or raises."""
        began, result, ended = now(), work(), now()
        call = self._own.call
        held = max(call.compute, ended - began - call.transfer)
        # The clocks agree only to within a round trip, and drift.
        computed = min(max(call.computed_at + self._offset, began + held), ended)
        times = began, computed - held, computed - call.compute, computed, computed, ended
        return result, Passage(*times, call.request_bytes, call.bytes - call.request_bytes)

    def watch(self, *loops: Callable[[], None]) -> None:
        """Run each in a thread until all have ended, or one fails, or the machine does."""
        threads = ThreadPoolExecutor(len(loops))
        running = {threads.submit(loop) for loop in loops}
        try:
            while running:
                self._hosted.check()
                done, running = wait(running, _CHECKING_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
        except (StagecutError, PeerGoneError):
            raise
        except RuntimeError as error:
            time.sleep(_CHECKING_SECONDS)
            self._hosted.check()  # which knows the cause of a death
            raise self._failure(error) from None

    def _failure(self, error: RuntimeError) -> StagecutError:
        if problem := self.remote.link.problem:
            return StagecutError("node_lost", problem)
        cause = summarise(error).removeprefix(f"{self.remote.link.label} failed: ")
        remedy = "Check the inputs, or choose another target for it."
        return StagecutError("stage_failed", f"{self.remote.link.label} failed: {cause} {remedy}")

    def report(self, means: Means, trace: Trace) -> StageRun:
        status, own = dict[str, Any](), self._joined
        self.watch(lambda: status.update(self.remote.status()))
        told = ("pid", "cores", "threads", "peak_memory_bytes", "memory_above_idle_bytes")
        ran_on = {
            "cores": own.cores,
            "memory_bytes": own.memory_bytes,
            "bandwidth_mbps": own.bandwidth_mbps,
            "was_shared": self._was_shared or self._host.is_shared(),
        }
        about = {"machine": own.name, "ran_on": ran_on, "trace": trace}
        return cast(StageRun, {**{key: status[key] for key in told}, **means, **about})


@contextlib.contextmanager
def relaying(progress: Progress, stage: ServedStage) -> Iterator[Relay]:
    # The driver says how far the benchmark is.
    with progress.span(0, 0), served_on(progress, stage) as hosted:
        relay = Relay(hosted, stage)
        with contextlib.closing(relay.remote.link):
            yield relay


def in_turn(passages: Sequence[Passage]) -> list[Passage]:
    """Transfers that were under way together shared the link, so no moment counts for two."""
    result = list(passages)
    for start, end in (("arrived", "received"), ("leaving", "left")):
        order = sorted(range(len(result)), key=lambda n: getattr(result[n], end))
        for earlier, later in pairwise(order):
            begun = max(getattr(result[later], start), getattr(result[earlier], end))
            result[later] = result[later]._replace(**{start: begun})
    return result


def relay_stage(progress: Progress, stage: ServedStage, ends: Ends, state: Feeds) -> StageRun:
    """A server keeps nothing, so `state` travels with each batch, and the next has to wait."""
    inbox, outbox = Inbox(ends.incoming), Outbox(ends.outgoing)
    carried, tally = Carried(stage.manifest, stage.index, state), Tally()
    calls = ThreadPoolExecutor(1 if state else IN_FLIGHT)
    pending: queue.SimpleQueue[tuple[int, int, Future[tuple[Feeds, Passage]] | None]]
    pending, tags, passages = queue.SimpleQueue(), list[tuple[int, int]](), list[Passage]()

    def call(values: Feeds) -> tuple[Feeds, Passage]:
        results, passage = relay.timed(lambda: relay.remote.run(values | carried.values))
        carried.take_from(results)
        return results, passage

    def take() -> None:
        while True:
            (mode, batch, due), values = inbox.receive()
            if mode == STOP:
                return pending.put((mode, batch, None))
            sleep_until(due)
            copies = {key: value.copy() for key, value in values.items()}
            pending.put((mode, batch, calls.submit(call, copies)))
            inbox.release()

    def hand_on() -> None:
        while True:
            mode, batch, answer = pending.get()
            if answer is None:
                return outbox.send((STOP, batch, 0))
            results, passage = answer.result()
            outbox.send((mode, batch, now()), results)
            tags.append((mode, batch))
            passages.append(passage)
            if pending.empty():
                count()
            progress.check()

    def count() -> None:
        """Those that were under way together, once no more is."""
        for (mode, batch), passage in zip(tags, in_turn(passages), strict=True):
            tally.add(passage, mode != UNTIMED)
            if mode == TRACED:
                tally.trace.append((batch, passage))
        del tags[:], passages[:]

    with relaying(progress, stage) as relay:
        relay.watch(take, hand_on)
        count()
        return relay.report(tally.means(), tally.trace)
