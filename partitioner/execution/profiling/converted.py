"""Cuts a converted model into segments, which takes no further conversion. This runs in a child."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from partitioner import formats
from partitioner.execution.bundle.inference import failing_as
from partitioner.execution.bundle.manifest import sha256_of
from partitioner.execution.profiling.shares import pieces_of
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.graph.stored import GraphDict
from partitioner.plan import runtimes
from partitioner.plan.plan import PlanDict
from partitioner.plan.wiring import wire
from partitioner.progress import Progress


class Cut(TypedDict):
    """The converted file's own graph and its plan. For each stage, `files` has its file and then
    any companions, as digests by name. `inputs` are its tensors for the arrays that were given."""

    graph: GraphDict
    plan: PlanDict
    files: list[dict[str, str]]
    inputs: list[str]


def cut_converted(
    _: Progress, path: Path, names: Sequence[str], arrays: Sequence[Any], folder: Path
) -> Cut:
    """`names` are those of the file's inputs, in its signature if it has one."""
    with failing_as("conversion_failed", "The converted model could not be cut", ""):
        model = open_model(Source(path, path.name, samples=dict(zip(names, arrays, strict=True))))
        graph = replace(model.graph, state=())
        graph.require_runnable()
        runtime = runtimes.get(formats.get(graph.format).default_target)
        plan, files = pieces_of(graph, runtime), []
        for stage in wire(graph, plan):
            stem = folder / f"stage_{stage.index + 1}"
            exported = runtime.export(model.cut(stage), stem, runtime)
            files.append({p.name: sha256_of(p) for p in (exported.path, *exported.companions)})
        fed = {
            graph.producers[port.tensor].attrs.get("signature_name", port.name): port.tensor
            for port in graph.inputs
        }
        inputs = [fed[name] for name in names]
    return {"graph": graph.to_dict(), "plan": plan.to_dict(), "files": files, "inputs": inputs}
