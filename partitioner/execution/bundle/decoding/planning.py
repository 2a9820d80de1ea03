"""Whether a bundle is verified in conversations, and on what."""

from collections.abc import Sequence
from pathlib import Path

from partitioner.execution.bundle import noise
from partitioner.execution.bundle.accuracy import lossy_choices
from partitioner.execution.bundle.decoding.passage import own_passage
from partitioner.execution.bundle.decoding.script import Script
from partitioner.execution.bundle.manifest import Wiring
from partitioner.execution.model import Model
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.wording import name_some

# Those whose engine a generator's stage can drive.
_BACKENDS = ("onnxruntime", "tensorrt")


def why_no_conversations(graph: Graph, stages: Sequence[WiredStage]) -> str | None:
    if drawing := [node.id for node in noise.random_nodes(graph)]:
        return f"The model draws random numbers, in {name_some(drawing)}"
    for stage in stages:
        if (runtime := runtimes.get(stage.runtime)).backend not in _BACKENDS:
            return f"Stage {stage.index + 1} is on {runtime.label}, which keeps no conversations"
    return None


def script_for(
    model: Model, stages: Sequence[WiredStage], wiring: Wiring, folder: Path, progress: Progress
) -> Script:
    given = model.samples.passage if model.samples else None
    passage = given or own_passage(model.graph, model.tokenizer, progress)
    leaving = tuple(key for stage in stages for key in stage.outputs)
    return Script(wiring, passage, leaving, len(stages), tuple(lossy_choices(stages)), folder)
