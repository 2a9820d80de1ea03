"""Finds out by trying which nodes a target can run.

It takes two child processes: one that converts must not see a GPU, and one that runs may need it.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from partitioner.errors import summarise
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.graph.graph import Node
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, as_dtype, save_arrays, storable
from partitioner.runtime.engines import engine_class
from partitioner.targets.exported import EngineOptions

# Room is left for inputs that are larger than the sample's.
_SAFE_FLOAT16 = float(np.finfo("float16").max) / 4
# Every quantised stage starts and ends with these.
_EDGES = {"QUANTIZE", "DEQUANTIZE"}
_INPUTS = "inputs.npz"


class _Trial(TypedDict):
    """One node as a stage file. It stands for all `nodes` of its kind."""

    nodes: list[str]
    file: str
    engine: str
    options: EngineOptions
    dtypes: list[str]


def find_unsupported(model: Model, name: str, feeds: Feeds, progress: Progress) -> dict[str, str]:
    """The reason for each node that the runtime turns out not to take."""
    label, source = "Trying the target", model.source
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        with progress.span(0, 0.8):
            writing = Task(export_trials, source, name, feeds, Path(scratch))
            trials, reasons = call(progress, label, writing.using(*model.graph.traits.frameworks))
        with progress.span(0.8, 1):
            running = Task(run_trials, trials, source.modules)
            failed = call(progress, label, running.using(*(trial["engine"] for trial in trials)))
    return {**failed, **reasons}


def export_trials(
    progress: Progress, source: Source, name: str, feeds: Feeds, folder: Path
) -> tuple[list[_Trial], dict[str, str]]:
    """Write one node of each kind. Gives the trials to run, and the reasons known so far."""
    model, target = open_model(source), runtimes.get(name)
    graph = model.graph
    values = {**feeds, **model.evaluate(feeds, [t.id for n in graph.operations for t in n.outputs])}
    kinds: dict[object, list[Node]] = {}
    known = {key for keys in target.obstacles(graph, graph.by_id).values() for key in keys}
    for node in (node for node in graph.operations if node.id not in known):
        dtypes = tuple(graph.tensors[key].dtype for key in node.reads)
        # An accelerator's limits also depend on sizes and settings.
        detail = target.emulated and (repr(node.attrs), [values[t].shape for t in node.reads])
        kind = node.op, node.attrs.get("activation"), dtypes, str(detail)
        kinds.setdefault(kind, []).append(node)
    reasons, trials = {}, list[_Trial]()
    for number, alike in enumerate(kinds.values()):
        first, node_ids = alike[0], [node.id for node in alike]
        progress.update(number / len(kinds), f"Trying {first.op} on {target.label}")
        wanted = (t.id for t in first.outputs if t.kind != "mask" or graph.consumers[t.id])
        stage = WiredStage(0, name, (first.id,), first.reads, tuple(wanted))
        inputs = [as_dtype(values[key], graph.tensors[key].dtype) for key in first.reads]
        stem = folder / str(number) / "node"
        stem.parent.mkdir()
        try:
            writer = target.writer(graph.format)
            exported = writer.export(model.cut(stage), stem, writer, inputs)
            exported = exported if writer is target else target.export(exported, target)
            on_cpu = exported.report["cpu_operators"] if exported.report else []
            if left := {operator["op"] for operator in on_cpu} - _EDGES:
                raise ValueError(f"the compiler leaves {', '.join(sorted(left))} on the CPU")
        except Exception as error:
            reasons.update(dict.fromkeys(node_ids, summarise(error, 150)))
            continue
        save_arrays(stem.with_name(_INPUTS), {str(n): array for n, array in enumerate(inputs)})
        trials.append(
            {
                "nodes": node_ids,
                "file": str(exported.path),
                "engine": exported.engine,
                "options": exported.options,
                "dtypes": [graph.tensors[key].dtype for key in first.reads],
            }
        )
    for node in graph.operations if target.precision == "float16" else ():
        arrays = [storable(values[key]) for key in (*node.reads, *(t.id for t in node.outputs))]
        if any(a.dtype.kind == "f" and np.abs(a).max(initial=0) > _SAFE_FLOAT16 for a in arrays):
            reasons[node.id] = "its values are too large for float16"
    return trials, reasons


def run_trials(
    progress: Progress, trials: Sequence[_Trial], modules: Sequence[str]
) -> dict[str, str]:
    """The reason for each node whose trial fails."""
    reasons = {}
    for number, trial in enumerate(trials):
        progress.update(number / len(trials), "Running the converted nodes")
        path = Path(trial["file"])
        with np.load(path.with_name(_INPUTS)) as stored:
            inputs = [as_dtype(stored[str(n)], dtype) for n, dtype in enumerate(trial["dtypes"])]
        try:
            engine_class(trial["engine"], modules)(path, trial["options"])(inputs)
        except Exception as error:
            reasons.update(dict.fromkeys(trial["nodes"], summarise(error, 150)))
    return reasons
