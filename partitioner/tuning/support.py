"""Finds out by trying which nodes a target can run. This runs in a child process."""

import pkgutil
import tempfile
from pathlib import Path

import numpy as np

from partitioner import targets
from partitioner.bundle.runner import as_dtype, storable
from partitioner.bundle.samples import Feeds
from partitioner.errors import summarise
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.graph.graph import Node
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.targets.engines import engine_class

# Room is left for inputs that are larger than the sample's.
_SAFE_FLOAT16 = float(np.finfo("float16").max) / 4
# Every quantised stage starts and ends with these.
_EDGES = {"QUANTIZE", "DEQUANTIZE"}


def find_unsupported(progress: Progress, source: Source, name: str, feeds: Feeds) -> dict[str, str]:
    """The reason for each node that the target cannot take. Each kind of node is tried once."""
    model, target = open_model(source), targets.get(name)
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
    reasons = {}
    for number, (first, *_) in enumerate(groups := list(kinds.values())):
        progress.update(number / len(groups), f"Trying {first.op} on {target.label}")
        wanted = (t.id for t in first.outputs if t.kind != "mask" or graph.consumers[t.id])
        stage = WiredStage(0, name, (first.id,), first.reads, tuple(wanted))
        inputs = [as_dtype(values[key], graph.tensors[key].dtype) for key in first.reads]
        try:
            stem = Path(tempfile.mkdtemp()) / "node"
            exported = pkgutil.resolve_name(target.exporter)(model.cut(stage), stem, target, inputs)
            engine_class(exported.engine)(exported.path, exported.options)(inputs)
            if (
                left := {op["op"] for op in (exported.report or {}).get("cpu_operators", ())}
                - _EDGES
            ):
                raise ValueError(f"the compiler leaves {', '.join(sorted(left))} on the CPU")
        except Exception as error:
            reasons.update({node.id: summarise(error, 150) for node in groups[number]})
    for node in graph.operations if target.precision == "float16" else ():
        arrays = [storable(values[key]) for key in (*node.reads, *(t.id for t in node.outputs))]
        if any(a.dtype.kind == "f" and np.abs(a).max(initial=0) > _SAFE_FLOAT16 for a in arrays):
            reasons[node.id] = "its values are too large for float16"
    return reasons
