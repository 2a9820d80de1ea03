"""One stage of an inference pipeline. This runs in a child process, pinned to its cores."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from partitioner.execution.benchmark.emulation import Direction, bytes_of, sleep_until, takes_packed
from partitioner.execution.benchmark.generation.paging import page_in
from partitioner.execution.benchmark.tally import Passage, StageRun, Tally
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import Wiring, machine_of
from partitioner.execution.channels import Ends, Inbox, Outbox
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.clock import now
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.cores import available_cores
from partitioner.runtime.engines import engine_class
from partitioner.runtime.pipeline import call_stage
from partitioner.runtime.transfer import for_wire

# A message's tag is (mode, batch number, the time at which an emulated link delivers it).
STOP, UNTIMED, TIMED, TRACED = range(4)


class Carried:
    """The state that stays with a stage from batch to batch."""

    def __init__(self, manifest: Wiring, index: int, start: Feeds | None) -> None:
        self.values, outputs = dict(start or {}), manifest["stages"][index]["outputs"]
        self._pairs = [e for e in manifest.get("state", ()) if start and e["output"] in outputs]

    def take_from(self, results: Feeds) -> None:
        for pair in self._pairs:
            following = results.pop(pair["output"])
            if pair["axis"] is None:  # one that grows would make each batch slower than the last
                self.values[pair["input"]] = following.copy()


def serve_stage(
    progress: Progress,
    folder: Path,
    manifest: Wiring,
    index: int,
    ends: Ends,
    modules: Sequence[str],
    state: Feeds | None = None,
) -> StageRun:
    """`state` is the start of that which stays here from batch to batch."""
    stage = manifest["stages"][index]
    machine, cores, packed = machine_of(stage), available_cores(), _packed(manifest, index)
    with blaming(index, stage["target"]):
        open_engine = engine_class(stage["engine"], modules)
        meter = MemoryMeter()  # only now, since the engine's framework counts as idle
        engine = open_engine(folder / stage["file"], stage["options"], len(cores))
    inbox, outbox = Inbox(ends.incoming), Outbox(ends.outgoing)
    inward, outward = Direction(machine), Direction(machine)
    tally, carried = Tally(), Carried(manifest, index, state)
    with blaming(index, stage["target"]):
        while True:
            inbox.wait()
            progress.check()
            (mode, batch, due), values = inbox.receive()
            if mode == STOP:
                outbox.send((STOP, batch, 0))
                break
            arrived, received = inward.carry(due + inward.latency, bytes_in := bytes_of(values))
            sleep_until(received)
            started = now()
            if not inward.seconds_per_byte:
                arrived = received = started
            results = call_stage(engine, stage, manifest["tensors"], values | carried.values)
            carried.take_from(results)
            if packed:
                results |= for_wire(
                    manifest, {key: results[key] for key in packed & results.keys()}
                )
            sleep_until(started + (now() - started) * machine.slowdown)
            computed = now()
            outbox.wait()
            leaving, left = outward.carry(now(), bytes_out := bytes_of(results))
            outbox.send((mode, batch, left + outward.latency), results)
            del results  # else the next call's tensors must go round them, into fresh memory
            inbox.release()
            left = max(left, now())
            passage = Passage(
                arrived, received, started, computed, leaving, left, bytes_in, bytes_out
            )
            tally.add(passage, mode != UNTIMED)
            if mode == TRACED:
                tally.trace.append((batch, passage))
    page_in(folder)  # as long use would
    own = {"pid": os.getpid(), "cores": cores, "trace": tally.trace}
    return cast(StageRun, {**own, **tally.means(), **meter.report()})


def _packed(manifest: Wiring, index: int) -> set[str]:
    """The stage's outputs that cross a link."""
    stages = manifest["stages"]
    outputs = set(stages[index]["outputs"])
    if takes_packed(machine_of(stages[index])):
        return outputs
    return outputs & {key for s in stages if takes_packed(machine_of(s)) for key in s["inputs"]}
