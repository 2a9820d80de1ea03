"""Slice one layer that is too big for any target into parts that are nodes of their own."""

from typing import Any

from partitioner import limits
from partitioner.bundle import samples
from partitioner.bundle.runner import written_aside
from partitioner.errors import StagecutError
from partitioner.graph.graph import Graph
from partitioner.model import Model, PathLike, keras_destination, load
from partitioner.processes.children import call
from partitioner.progress import Progress

WAYS = ("columns", "inner")
SLICEABLE = ("Dense", "EinsumDense", "Matmul")


def slice_layer(
    model: Model | PathLike | Any,
    node: str,
    out: PathLike,
    *,
    parts: int = 2,
    by: str = "columns",
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Write a .keras model in which `node` is replaced by `parts` smaller ones.

    By `columns`, each part gives some of the outputs, and they are concatenated. Along the `inner`
    dimension, each takes some of the inputs, and the results are summed. The new model is verified
    against the old one, and nothing is written if they differ.
    """
    progress = progress or Progress()
    loaded = load(model, progress=progress)
    check_slicing(loaded.graph, node, parts, by)
    destination = keras_destination(out, loaded.files)
    with written_aside(destination) as aside:
        arguments = {"source": loaded.source, "node": node, "parts": parts, "by": by, "out": aside}
        task, feeds = (
            "partitioner.formats.keras.slicing:write_sliced",
            samples.generate(loaded.graph, 2),
        )
        result = call(progress, "Slicing", task, {**arguments, "feeds": feeds})
    return {"node": node, "by": by, **result}


def check_slicing(graph: Graph, node: str, parts: int, by: str) -> None:
    graph.require_runnable()
    samples.require_shapes(graph)
    chosen = graph.node(node)
    if graph.format != "keras" or chosen.op not in SLICEABLE:
        raise StagecutError(
            "invalid_parameter",
            f"'{node}' is a {chosen.op}. Choose a Keras model's Dense, EinsumDense or Matmul.",
        )
    sliced = chosen.outputs[0] if by == "columns" else graph.tensors[chosen.reads[0]]
    most = min(limits.MAX_STAGES, (sliced.example or (0,))[-1])
    if by not in WAYS or not 2 <= parts <= most:
        raise StagecutError(
            "invalid_parameter",
            f"'{node}' can be sliced by 'columns' or 'inner', and this way into 2 to {most} parts.",
        )
