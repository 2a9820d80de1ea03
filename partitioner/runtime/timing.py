"""Times stages, for a profile. A joined machine runs this with nothing but NumPy and an engine."""

import importlib
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import Feeds, as_dtype
from .engines import engine_class
from .pipeline import call_stage

Calls = list[Callable[[], Any]]
# Given a stage's number and target, it says whose failure an exception is.
Blaming = Callable[[int, str], AbstractContextManager[None]]
_FEWEST_TURNS = 7
_TURN_SECONDS = 0.05


def load_calls(
    folder: Path,
    manifest: Mapping[str, Any],
    feeds: Feeds,
    threads: int,
    modules: Sequence[str],
    backward: str | None,
    blaming: Blaming,
) -> Calls:
    """A call for each stage. With `backward`, which names the module that has `both_passes`, each
    is followed by one for training. `feeds` has what no earlier stage gives."""
    calls: Calls = []
    tensors = manifest["tensors"]
    values = {k: as_dtype(v, tensors[k]["dtype"]) for k, v in feeds.items() if k in tensors}
    for index, stage in enumerate(manifest["stages"]):
        with blaming(index, stage["target"]):
            path, options = folder / stage["file"], stage["options"]
            engine = engine_class(stage["engine"], modules)(path, options, threads)
            calls.append(partial(call_stage, engine, stage, tensors, values))
            values.update(calls[-1]())
            if backward:
                inputs = [values[key] for key in stage["inputs"]]
                follows = bool({*stage["inputs"]} - {port["id"] for port in manifest["inputs"]})
                both_passes = importlib.import_module(backward).both_passes
                calls.append(both_passes(path, inputs, follows, options["xla"]))
    return calls


def time_calls(
    passes: Sequence[Calls], seconds: float, meet: Callable[[bool], bool] = bool
) -> list[list[float]]:
    """Each call's seconds. Those of a pass run in turn, so none has the caches to itself.

    Processes that are timed together `meet` before each turn, and learn whether all are done.
    """
    turns: list[list[Any]] = [[] for _ in passes]
    meet(False)
    end = time.monotonic() + seconds
    while not meet(len(turns[0]) >= _FEWEST_TURNS and time.monotonic() > end):
        for calls, times in zip(passes, turns, strict=True):
            meet(False)
            times.append(time_turn(calls))
    return [_typical(np.array(times)).tolist() for times in turns]


def answer(asked: Mapping[str, Any]) -> dict[str, Any]:
    """The `times`, or else what is `missing` here, or the `failure` of a stage."""
    try:
        if asked["backward"]:
            importlib.import_module(asked["backward"])
    except ModuleNotFoundError as error:
        return {"missing": error.name}
    if not asked["bundles"]:
        return {"times": []}
    with np.load(asked["feeds"]) as stored:
        feeds = {key: stored[str(number)] for number, key in enumerate(asked["fed"])}
    settings = asked["threads"], asked["modules"], asked["backward"], _blaming
    try:
        passes = [load_calls(Path(f), wiring, feeds, *settings) for f, wiring in asked["bundles"]]
    except _StageError as error:
        return {"failure": error.args}
    return {"times": time_calls(passes, asked["seconds"])}


class _StageError(Exception):
    """Has the stage's number, its target and the cause."""


@contextmanager
def _blaming(index: int, target: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, OSError, ImportError):
        raise  # these are the machine's faults
    except Exception as error:
        raise _StageError(index, target, str(error) or repr(error)) from None


def _typical(turns: Any) -> Any:
    """Medians keep a stall from marking one stage, but a pipeline does pay for stalls."""
    medians = np.median(turns, axis=0)
    return medians * turns.sum(axis=1).mean() / medians.sum()


def time_turn(calls: Calls) -> Any:
    """Mean seconds, as throughput goes by means. A first pass only warms the caches."""
    end, laps = time.perf_counter() + _TURN_SECONDS, list[list[float]]()
    while not laps or time.perf_counter() < end:
        laps.append([time.perf_counter()])
        for call in calls:
            call()
            laps[-1].append(time.perf_counter())
    return np.diff(laps[1:] or laps).mean(axis=0)


if __name__ == "__main__":
    sys.stdout.write(f"\n{json.dumps(answer(json.load(sys.stdin)))}\n")
