"""One stage of a language model. This runs in a child process."""

import os
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.paging import page_in
from partitioner.execution.benchmark.generation.ring import (
    PROMPTS,
    STOP,
    TOKENS,
    TRACED,
    Inlet,
    Outlet,
    crossing_seconds,
)
from partitioner.execution.benchmark.stage import StageRun, Trace, sleep_until
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import Wiring, machine_of
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.clock import now
from partitioner.progress import Progress
from partitioner.runtime.channel import End
from partitioner.runtime.cores import available_cores
from partitioner.runtime.engines import engine_class
from partitioner.runtime.generation.stage import Stage
from partitioner.runtime.generation.steps import Step, take_joined

_TRACED_STEPS = 12


@dataclass
class _Totals:
    steps: int = 0
    rows: int = 0
    compute: float = 0.0
    transfer: float = 0.0
    waiting: float = 0.0
    prompts: int = 0
    reading: float = 0.0


def serve_steps(
    progress: Progress,
    folder: Path,
    manifest: Wiring,
    index: int,
    incoming: End,
    outgoing: End,
    load: Load,
    lanes_on_cores: int,
) -> StageRun:
    """`lanes_on_cores` stages at a time work on this one's cores."""
    entry, generation = manifest["stages"][index], manifest["generation"]
    machine, cores = machine_of(entry), available_cores()
    threads = min(len(cores) // lanes_on_cores, machine.threads or len(cores))
    with blaming(index, entry["target"]):
        engine_class(entry["engine"])
        meter = MemoryMeter()  # only now, since the engine's framework counts as idle
        stage = Stage.load(folder, manifest, index, load.context, load.streams, threads)
    inlet, outlet = Inlet(incoming, machine), Outlet(outgoing, machine)
    waiting: deque[Step] = deque()
    totals, trace = _Totals(), Trace()
    finished, last_mode = now(), STOP
    while True:
        waiting += inlet.arrivals(waits=not waiting)
        progress.check()
        if (mode := inlet.mode) == STOP:
            outlet.stop()
            break
        arrived = now()
        step = take_joined(waiting, generation)
        sleep_until(arrived + crossing_seconds(machine, step))
        started = now()
        if failure := stage(step).failure:
            with blaming(index, entry["target"]):
                raise RuntimeError(failure.partition(": ")[2])
        sleep_until(started + (now() - started) * machine.slowdown)
        computed = now()
        outlet.wait()
        admitted = now()
        outlet.send(mode, step)
        previous, finished = finished if mode == last_mode else arrived, now()
        last_mode = mode
        if mode == PROMPTS:
            totals.prompts += sum(row.choice is not None for row in step.rows)
            totals.reading += computed - started
        elif mode in (TOKENS, TRACED):
            totals.steps += 1
            totals.rows += len(step.rows)
            totals.compute += computed - started
            totals.transfer += (started - arrived) + (finished - admitted)
            totals.waiting += (arrived - previous) + (admitted - computed)
        if mode == TRACED and len(trace) < _TRACED_STEPS:
            trace.append((len(trace), arrived, started, computed, finished))
    page_in(folder)  # as long use would
    busy = totals.compute + totals.transfer
    return {
        "pid": os.getpid(),
        "cores": cores,
        "threads": threads,
        "compute_ms": totals.compute * 1e3 / totals.steps,
        "transfer_ms": totals.transfer * 1e3 / totals.steps,
        "waiting_ms": totals.waiting * 1e3 / totals.steps,
        "prompt_ms": totals.reading * 1e3 / totals.prompts,
        "busy_share": busy / (busy + totals.waiting),
        "mean_batch": totals.rows / totals.steps,
        "trace": trace,
        **meter.report(),
    }
