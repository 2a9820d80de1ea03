"""Slice one layer that is too big for any target into parts that are nodes of their own."""

from typing import TYPE_CHECKING, Annotated, Literal, NotRequired

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from partitioner import limits
from partitioner.data.sampling import batch_of
from partitioner.deferred import Deferred
from partitioner.execution.bundle.compare import FLOAT32_TOLERANCE, Comparison
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.files import PathLike, keras_destination
from partitioner.formats.sidecars import add_to_keras_file
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import require_shapes
from partitioner.graph.stored import SampleKind
from partitioner.graph.traits import TRAITS
from partitioner.operations.base import Sampled
from partitioner.plan.plan import Plan
from partitioner.runtime.files import written_aside
from partitioner.spec import Writes, invalid, option

if TYPE_CHECKING:
    from partitioner.execution import slicing
else:
    slicing = Deferred("partitioner.execution.slicing")


class Spec(Sampled):
    """Slice a layer that is too big for any target into parts that can go to different stages."""

    command = "slice"

    node: Annotated[str, option("Node", "A dense layer or matrix product.")] = Field(kw_only=False)
    out: Annotated[PathLike, SkipValidation, Writes("sliced.keras", "sliced")] = Field(
        kw_only=False
    )
    parts: Annotated[int, option("Parts")] = 2
    by: Annotated[
        Literal["columns", "inner"], option("Slice by", "Output columns, or the inner dimension.")
    ] = "columns"

    def check(self, graph: Graph, plan: Plan | None = None) -> None:
        graph.require_runnable()
        require_shapes(graph)
        node = graph.node(self.node)
        if node.op not in graph.traits.sliceable:
            *others, last = TRAITS["keras"].sliceable
            choices = f"{', '.join(others)} or {last}"
            raise invalid(f"'{node.id}' is a {node.op}. Choose a Keras model's {choices}.")
        sliced = node.outputs[0] if self.by == "columns" else graph.tensors[node.reads[0]]
        most = min(limits.MAX_STAGES, (sliced.example or (0,))[-1])
        if not 2 <= self.parts <= most:
            raise invalid(f"'{node.id}' can be sliced this way into 2 to {most} parts.")


class SliceVerification(Comparison):
    relative_tolerance: float


class SliceResult(TypedDict):
    node: str
    by: Literal["columns", "inner"]
    parts: list[str]
    verification: SliceVerification
    # Absent from results of version 0.1.0.
    sample_kind: NotRequired[SampleKind]


Result = SliceResult


def run(spec: Spec) -> Result:
    """Write a .keras model in which `node` is replaced by `parts` smaller ones.

    By `columns`, each part gives some of the outputs, and they are concatenated. Along the `inner`
    dimension, each takes some of the inputs, and the results are summed. The new model is verified
    against the old one, and nothing is written if they differ.
    """
    model, progress = spec.open()
    spec.check(model.graph)
    feeds = batch_of(model, 2)
    with written_aside(keras_destination(spec.out, model.files)) as out:
        task = Task(slicing.write_sliced, model.source, spec.node, spec.parts, spec.by, feeds, out)
        parts, check = call(progress, "Slicing", task.using(TENSORFLOW))
        add_to_keras_file(out, model.graph.processing, model.tokenizer)
    verification: SliceVerification = {**check, "relative_tolerance": FLOAT32_TOLERANCE}
    return {
        "node": spec.node,
        "by": spec.by,
        "parts": parts,
        "verification": verification,
        "sample_kind": model.graph.sample_kind,
    }
