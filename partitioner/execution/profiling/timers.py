"""Reads the operator timers of ONNX Runtime and OpenVINO. This runs in a child process."""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import StageEntry, Wiring
from partitioner.execution.profiling.attribution import Operator
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, as_dtype
from partitioner.runtime.engines import engine_class

_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.4, 5, 40


def time_operators(_: Progress, folder: Path, manifest: Wiring, feeds: Feeds) -> list[Operator]:
    """Of a bundle of one stage, on one thread, in the order in which they run."""
    (stage,) = manifest["stages"]
    inputs = [as_dtype(feeds[key], manifest["tensors"][key]["dtype"]) for key in stage["inputs"]]
    with blaming(0, stage["target"]):
        return _READERS[stage["engine"]](folder / stage["file"], stage, inputs)


def _repeat(run: Callable[[], Any]) -> int:
    runs, end = 0, time.monotonic() + _SECONDS
    while runs < _FEWEST_RUNS or (runs < _MOST_RUNS and time.monotonic() < end):
        run()
        runs += 1
    return runs


def _of_onnx_runtime(path: Path, stage: StageEntry, inputs: list[Any]) -> list[Operator]:
    settings = onnxruntime.SessionOptions()
    with tempfile.TemporaryDirectory() as folder:
        settings.enable_profiling, settings.profile_file_prefix = True, f"{folder}/timers"
        engine = engine_class("onnxruntime")(path, stage["options"], 1, settings)
        runs = _repeat(partial(engine, inputs))
        del engine  # its session writes the file as it ends
        events = json.loads(next(Path(folder).iterdir()).read_bytes())
    microseconds, end = defaultdict(list), 0
    # The operators of a loop's body lie within the loop's own time.
    for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
        if event["cat"] == "Node" and event["ts"] + event["dur"] > end:
            microseconds[event["name"]].append(event["dur"])
            end = event["ts"] + event["dur"]
    return [
        Operator([name], float(np.median(times)) * len(times) / runs / 1e6)
        for name, times in microseconds.items()
    ]


def _of_openvino(path: Path, stage: StageEntry, inputs: list[Any]) -> list[Operator]:
    engine = engine_class("openvino")(path, stage["options"], 1, {"PERF_COUNT": True})

    means: list[dict[str, float]] = []

    def run() -> None:
        engine(inputs)
        counters = engine.request.profiling_info
        means.append({each.node_name: each.real_time.total_seconds() for each in counters})

    # A counter is the mean of all calls so far.
    _repeat(run)
    sums = [[number * each[name] for name in means[-1]] for number, each in enumerate(means, 1)]
    seconds = np.maximum(np.median(np.diff(sums, axis=0), axis=0), 0)
    ran = engine.request.get_compiled_model().get_runtime_model().get_ordered_ops()
    fused = {op.get_friendly_name(): op.get_rt_info()["originalLayersNames"] for op in ran}
    return [
        Operator([name, *fused[name].astype(str).split(",")], float(spent))
        for name, spent in zip(means[-1], seconds, strict=True)
        if name in fused
    ]


_READERS = {"onnxruntime": _of_onnx_runtime, "openvino": _of_openvino}
