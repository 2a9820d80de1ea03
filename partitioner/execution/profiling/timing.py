"""Times compiled stages. This runs in pinned child processes."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from partitioner.deferred import Deferred
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import Wiring
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, as_dtype
from partitioner.runtime.channel import End, Receiver, Sender
from partitioner.runtime.cores import available_cores
from partitioner.runtime.engines import engine_class
from partitioner.runtime.pipeline import call_stage

if TYPE_CHECKING:
    from partitioner.execution.profiling import backward
else:
    backward = Deferred("partitioner.execution.profiling.backward")

Bundle = tuple[Path, Wiring]
_FEWEST_TURNS = 7
_TURN_SECONDS = 0.1


def time_stages(
    progress: Progress,
    bundles: Sequence[Bundle],
    feeds: Feeds,
    training: bool,
    seconds: float,
    modules: Sequence[str],
    partner: tuple[End, End],
) -> list[list[float]]:
    """For each bundle, each stage's seconds; in training, each followed by forward plus backward.

    A bundle's stages run in turn, as in a real pass, so none has the processor's caches to itself.
    """
    passes = [_calls(folder, manifest, feeds, training, modules) for folder, manifest in bundles]
    tell, hear = Sender(partner[0]), Receiver(partner[1])

    def meet(done: bool) -> bool:
        tell.send(done)
        theirs, _ = hear.receive()
        hear.release()
        return done and theirs

    turns: list[list[Any]] = [[] for _ in passes]
    meet(False)
    end = time.monotonic() + seconds
    while not meet(len(turns[0]) >= _FEWEST_TURNS and time.monotonic() > end):
        for calls, times in zip(passes, turns, strict=True):
            progress.check()
            meet(False)
            times.append(_turn(calls))
    return [_typical(np.array(times)).tolist() for times in turns]


def _typical(turns: Any) -> Any:
    """Medians keep a stall from marking one stage, but a pipeline does pay for stalls."""
    medians = np.median(turns, axis=0)
    return medians * turns.sum(axis=1).mean() / medians.sum()


def _turn(calls: list[Callable[[], Any]]) -> Any:
    """Mean seconds, as throughput goes by means. A first pass only warms the caches."""
    end, laps = time.perf_counter() + _TURN_SECONDS, list[list[float]]()
    while not laps or time.perf_counter() < end:
        laps.append([time.perf_counter()])
        for call in calls:
            call()
            laps[-1].append(time.perf_counter())
    return np.diff(laps[1:] or laps).mean(axis=0)


def _calls(
    folder: Path, manifest: Wiring, feeds: Feeds, training: bool, modules: Sequence[str]
) -> list[Callable[[], Any]]:
    calls: list[Callable[[], Any]] = []
    values, tensors = dict(feeds), manifest["tensors"]
    for index, stage in enumerate(manifest["stages"]):
        with blaming(index, stage["target"]):
            path = folder / stage["file"]
            open_engine = engine_class(stage["engine"], modules)
            engine = open_engine(path, stage["options"], len(available_cores()))
            calls.append(partial(call_stage, engine, stage, tensors, values))
            values.update(calls[-1]())
            if training:
                inputs = [as_dtype(values[key], tensors[key]["dtype"]) for key in stage["inputs"]]
                calls.append(backward.both_passes(path, inputs, index > 0, stage["options"]["xla"]))
    return calls
