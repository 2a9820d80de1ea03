"""One stage of an inference pipeline. This runs in a child process, pinned to its cores."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired

from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import Wiring, machine_of
from partitioner.execution.channels import Ends, Inbox, Outbox
from partitioner.execution.memory import MemoryMeter, MemoryUse
from partitioner.execution.processes.clock import now
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.cores import available_cores
from partitioner.runtime.engines import engine_class
from partitioner.runtime.pipeline import call_stage

# A message's tag is (mode, batch number, the time at which an emulated link delivers it).
STOP, UNTIMED, TIMED, TRACED = range(4)
# For each batch: its number, and when it arrived, started, was computed and left.
Trace = list[tuple[int, float, float, float, float]]


class StageTimes(MemoryUse):
    """Means over the timed batches, which for a model that generates are its steps."""

    pid: int
    cores: list[int]
    compute_ms: float
    transfer_ms: float
    waiting_ms: float
    # Only of a model that generates. `prompt_ms` is for one prompt.
    threads: NotRequired[int]
    prompt_ms: NotRequired[float]
    busy_share: NotRequired[float]
    mean_batch: NotRequired[float]


class StageRun(StageTimes):
    trace: Trace


@dataclass
class _Totals:
    batches: int = 0
    compute: float = 0.0
    transfer: float = 0.0
    waiting: float = 0.0


def sleep_until(moment: float) -> None:
    if (left := moment - now()) > 1e-5:
        time.sleep(left)


def _bytes(values: Feeds) -> int:
    return sum(array.nbytes for array in values.values())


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
    machine = machine_of(stage)
    latency = machine.latency_ms / 1e3
    cores = available_cores()
    with blaming(index, stage["target"]):
        open_engine = engine_class(stage["engine"], modules)
        meter = MemoryMeter()  # only now, since the engine's framework counts as idle
        engine = open_engine(folder / stage["file"], stage["options"], len(cores))
    inbox, outbox = Inbox(ends.incoming), Outbox(ends.outgoing)
    totals, trace, held = _Totals(), [], dict(state or {})
    pairs = [e for e in manifest.get("state", ()) if state and e["output"] in stage["outputs"]]
    finished = now()
    while True:
        inbox.wait()
        progress.check()
        (mode, batch, due), values = inbox.receive()
        if mode == STOP:
            outbox.send((STOP, batch, 0))
            break
        sleep_until(due + latency)
        arrived = now()
        sleep_until(arrived + machine.seconds_per_byte * _bytes(values))
        started = now()
        with blaming(index, stage["target"]):
            results = call_stage(engine, stage, manifest["tensors"], values | held)
        for pair in pairs:
            following = results.pop(pair["output"])
            if pair["axis"] is None:  # one that grows would make each batch slower than the last
                held[pair["input"]] = following.copy()
        sleep_until(started + (now() - started) * machine.slowdown)
        computed = now()
        outbox.wait()
        admitted = now()
        sleep_until(admitted + machine.seconds_per_byte * _bytes(results))
        outbox.send((mode, batch, now() + latency), results)
        inbox.release()
        previous, finished = finished, now()
        if mode != UNTIMED:
            totals.batches += 1
            totals.compute += computed - started
            totals.transfer += (started - arrived) + (finished - admitted)
            totals.waiting += (arrived - previous) + (admitted - computed)
        if mode == TRACED:
            trace.append((batch, arrived, started, computed, finished))
    milliseconds, memory = 1e3 / max(1, totals.batches), meter.report()
    return {
        "pid": os.getpid(),
        "cores": cores,
        "compute_ms": totals.compute * milliseconds,
        "transfer_ms": totals.transfer * milliseconds,
        "waiting_ms": totals.waiting * milliseconds,
        "trace": trace,
        "peak_memory_bytes": memory["peak_memory_bytes"],
        "memory_above_idle_bytes": memory["memory_above_idle_bytes"],
    }
