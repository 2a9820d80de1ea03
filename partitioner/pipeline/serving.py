"""One stage of an inference pipeline. This runs in a child process, pinned to its cores."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from partitioner.bundle.manifest import Manifest
from partitioner.bundle.runner import call_stage
from partitioner.bundle.running import blaming, import_modules
from partitioner.pipeline.cores import available_cores
from partitioner.pipeline.memory import MemoryMeter
from partitioner.pipeline.ports import Ends, Inbox, Outbox
from partitioner.progress import Progress
from partitioner.targets.engines import engine_class

# A message's tag is (mode, batch number).
STOP, UNTIMED, TIMED, TRACED = range(4)


@dataclass
class _Totals:
    batches: int = 0
    compute: float = 0.0
    transfer: float = 0.0
    waiting: float = 0.0


def serve_stage(
    _: Progress, folder: Path, manifest: Manifest, index: int, ends: Ends, modules: Sequence[str]
) -> dict[str, Any]:
    meter = MemoryMeter()
    stage = manifest["stages"][index]
    import_modules(modules)
    cores = available_cores()
    with blaming(index, stage["target"]):
        engine = engine_class(stage["engine"])(folder / stage["file"], stage["options"], len(cores))
    inbox, outbox = Inbox(ends.incoming), Outbox(ends.outgoing)
    totals, trace = _Totals(), []
    # One clock for all processes, so that their timelines line up.
    clock = time.monotonic
    finished = clock()
    while True:
        inbox.wait()
        arrived = clock()
        (mode, batch), values = inbox.receive()
        if mode == STOP:
            outbox.send((STOP, batch))
            break
        started = clock()
        with blaming(index, stage["target"]):
            results = call_stage(engine, stage, manifest["tensors"], values)
        computed = clock()
        outbox.wait()
        admitted = clock()
        outbox.send((mode, batch), results)
        inbox.release()
        previous, finished = finished, clock()
        if mode != UNTIMED:
            totals.batches += 1
            totals.compute += computed - started
            totals.transfer += (started - arrived) + (finished - admitted)
            totals.waiting += (arrived - previous) + (admitted - computed)
        if mode == TRACED:
            trace.append((batch, started, computed, finished))
    milliseconds = 1e3 / max(1, totals.batches)
    return {
        "pid": os.getpid(),
        "cores": cores,
        "compute_ms": totals.compute * milliseconds,
        "transfer_ms": totals.transfer * milliseconds,
        "waiting_ms": totals.waiting * milliseconds,
        "trace": trace,
        **meter.report(),
    }
