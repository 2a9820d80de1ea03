"""One stage of a language model. This runs in a child process."""

import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from partitioner.execution.benchmark.emulation import sleep_until, takes_packed
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.paging import page_in
from partitioner.execution.benchmark.generation.ring import STOP, Arrival, Inlet, Outlet
from partitioner.execution.benchmark.generation.tally import StepTally
from partitioner.execution.benchmark.tally import Passage, StageRun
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
from partitioner.runtime.transfer import for_wire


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
    packs = any(takes_packed(machine_of(each)) for each in manifest["stages"][index : index + 2])
    waiting, tally = list[Arrival](), StepTally()
    while True:
        waiting += inlet.delivered(waits=not waiting)
        progress.check()
        if (mode := inlet.mode) == STOP:
            outlet.stop()
            break
        step, taken = _take(waiting, generation)
        bytes_in, started = sum(arrival.size for arrival in taken), now()
        received = taken[-1].received if machine.seconds_per_byte else started
        if failure := stage(step).failure:
            with blaming(index, entry["target"]):
                raise RuntimeError(failure.partition(": ")[2])
        if packs:
            step.tensors = for_wire(manifest, step.tensors)
        sleep_until(started + (now() - started) * machine.slowdown)
        times = received - bytes_in * machine.seconds_per_byte, received, started, now()
        leaving, left, bytes_out = outlet.send(mode, step)
        tally.add(mode, step.rows, Passage(*times, leaving, left, bytes_in, bytes_out))
    page_in(folder)  # as long use would
    own = {"pid": os.getpid(), "cores": cores, "threads": threads, "trace": tally.trace}
    return cast(StageRun, {**own, **tally.means(), **meter.report()})


def _take(waiting: list[Arrival], generation: Mapping[str, Any]) -> tuple[Step, list[Arrival]]:
    """Remove the next step, and those that it has joined."""
    steps = deque(arrival.step for arrival in waiting)
    step, left = take_joined(steps, generation), set(map(id, steps))
    taken = [arrival for arrival in waiting if id(arrival.step) not in left]
    waiting[:] = [arrival for arrival in waiting if id(arrival.step) in left]
    return step, taken
