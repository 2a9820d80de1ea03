"""A small model, written for a target so that the time of the whole can be shared among its nodes.

The cheapest way that is as accurate is taken: the runtime's operator timers, segments that are cut
from the converted file, or segments that are each converted.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from partitioner.deferred import Deferred
from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import StageEntry
from partitioner.execution.bundle.writing import wiring_of, write_unverified
from partitioner.execution.executors.base import Process
from partitioner.execution.executors.local import LocalExecutor
from partitioner.execution.processes.task import Task
from partitioner.execution.profiling import shares
from partitioner.execution.profiling.attribution import Operator, are_named, as_operators, attribute
from partitioner.execution.profiling.converted import Cut, cut_converted
from partitioner.execution.profiling.timing import Bundle
from partitioner.execution.workload import Workload
from partitioner.graph.columns import Floats
from partitioner.graph.graph import Graph
from partitioner.graph.traits import ONNX_FILE, TRACEABLE
from partitioner.plan.plan import Plan
from partitioner.plan.runtimes import Runtime
from partitioner.plan.wiring import wire
from partitioner.runtime.arrays import Feeds, as_dtype
from partitioner.runtime.cores import available_cores

if TYPE_CHECKING:
    from partitioner.execution.profiling import timers
else:
    timers = Deferred("partitioner.execution.profiling.timers")

# The engines that have operator timers.
_TIMED = ("onnxruntime", "openvino")
# The options that name the ports of a converted file. Its segments go by position.
_PORTS = ("inputs", "outputs")


@dataclass(frozen=True)
class Segments:
    """A `plan` for the model's own `graph`, or for that of its converted file."""

    graph: Graph
    plan: Plan
    bundle: Bundle
    feeds: Feeds


@dataclass(frozen=True)
class Subject:
    """It has `segments` to time, or else each node's seconds `by_timers`."""

    runtime: Runtime
    whole: Bundle
    segments: Segments | None = None
    by_timers: Floats | None = None


def without_converting(
    work: Workload, wholes: dict[Runtime, Bundle], is_here: bool
) -> dict[Runtime, Subject]:
    """Those that need no segments of the model itself. Timers are read only if it `is_here`."""
    graph = work.model.graph
    wholes = {runtime: whole for runtime, whole in wholes.items() if runtime.device == "cpu"}
    try:
        if TRACEABLE in graph.traits.pieces:
            return _from_converted_files(work, wholes)
        if ONNX_FILE in graph.traits.pieces and is_here and not graph.decoder:
            return _from_timers(work, wholes)
    except StagecutError:
        pass  # the model's own segments will show whose fault it is
    return {}


def in_own_segments(work: Workload, runtime: Runtime, whole: Bundle) -> Subject:
    graph = work.model.graph
    plan = shares.pieces_of(graph, runtime)
    return Subject(runtime, whole, Segments(graph, plan, write_unverified(work, plan), work.feeds))


def _stage(bundle: Bundle) -> StageEntry:
    return bundle[1]["stages"][0]


def _from_timers(work: Workload, wholes: dict[Runtime, Bundle]) -> dict[Runtime, Subject]:
    """Only an ONNX model keeps its nodes' names all the way to the timers."""
    waiting = [runtime for runtime, whole in wholes.items() if _stage(whole)["engine"] in _TIMED]
    graph, cores, found = work.model.graph, available_cores(), {}
    while waiting:
        turn, waiting = waiting[: len(cores)], waiting[len(cores) :]
        work.progress.update(0, f"Reading the timers of {', '.join(r.label for r in turn)}")
        processes = [
            Process("Timing", Task(timers.time_operators, *wholes[runtime], work.feeds), [core])
            for runtime, core in zip(turn, cores, strict=False)
        ]
        with work.progress.exclusive_cores(), LocalExecutor(work.progress) as executor:
            timed = executor.run(processes)
        for runtime, read in zip(turn, timed, strict=True):
            if are_named(graph, operators := [Operator(*each) for each in read]):
                expected = shares.expected_seconds(graph, runtime, work.batch_size)
                seconds = attribute(graph, operators, expected)
                found[runtime] = Subject(runtime, wholes[runtime], by_timers=seconds)
    return found


def _from_converted_files(work: Workload, wholes: dict[Runtime, Bundle]) -> dict[Runtime, Subject]:
    """Runtimes that run the same file share its segments."""
    wholes = {runtime: whole for runtime, whole in wholes.items() if _can_be_cut(_stage(whole))}
    files = {_stage(whole)["sha256"]: whole for whole in wholes.values()}
    folders = {digest: work.new_folder() for digest in files}
    processes = []
    for digest, whole in files.items():
        stage = _stage(whole)
        names, path = stage["options"]["inputs"], whole[0] / stage["file"]
        task = Task(cut_converted, path, names, _arrays(work, stage), folders[digest])
        processes.append(Process("Cutting", task))
    work.progress.update(0, "Cutting the converted files into segments")
    with LocalExecutor(work.progress) as executor:
        cuts = dict(zip(files, executor.run(processes), strict=True))
    found = {}
    for runtime, whole in wholes.items():
        digest = _stage(whole)["sha256"]
        segments = _segments(work, _stage(whole), cuts[digest], folders[digest])
        # By arithmetic, as converters add many nameless nodes that only move values.
        if are_named(work.model.graph, as_operators(segments.graph, segments.graph.columns.flops)):
            found[runtime] = Subject(runtime, whole, segments)
    return found


def _can_be_cut(stage: StageEntry) -> bool:
    is_batched = not stage["options"].get("one_sample_at_a_time")
    return Path(stage["file"]).suffix in (".tflite", ".onnx") and is_batched


def _arrays(work: Workload, stage: StageEntry) -> list[Any]:
    tensors = work.model.graph.tensors
    return [as_dtype(work.feeds[key], tensors[key].dtype) for key in stage["inputs"]]


def _segments(work: Workload, whole: StageEntry, cut: Cut, folder: Path) -> Segments:
    graph, plan = Graph.from_dict(cut["graph"]), Plan.from_dict(cut["plan"])
    stages, entries = wire(graph, plan), list[StageEntry]()
    for stage, files in zip(stages, cut["files"], strict=True):
        (file, digest), *companions = files.items()
        entries.append(
            {
                **whole,
                "file": file,
                "sha256": digest,
                "companions": dict(companions),
                "options": {k: v for k, v in whole["options"].items() if k not in _PORTS},
                "inputs": list(stage.inputs),
                "outputs": list(stage.outputs),
            }
        )
    feeds = dict(zip(cut["inputs"], _arrays(work, whole), strict=True))
    return Segments(graph, plan, (folder, wiring_of(graph, stages, entries)), feeds)
