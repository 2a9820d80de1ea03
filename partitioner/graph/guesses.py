"""Input sizes that nobody gave."""

from collections.abc import Iterator
from contextlib import contextmanager

from partitioner.errors import StagecutError
from partitioner.graph.dimensions import open_axes
from partitioner.graph.examples import Sizes, guess_remedy, show_shape
from partitioner.graph.graph import Graph
from partitioner.wording import name_some, setting


def require_shapes(graph: Graph) -> None:
    if needed := graph.shapes_needed:
        shape = next(graph.tensors[p.tensor].shape for p in graph.inputs if p.name == needed[0])
        example = [size or (224 if axis else 1) for axis, size in enumerate(shape or (1, 0, 0, 3))]
        remedy = setting("input_shapes", {needed[0]: example})
        if shape is None:
            remedy += f", or {setting('input_shapes', {needed[0]: []})} for a single value"
        raise StagecutError(
            "shape_needed",
            f"The model does not fix the size of {name_some(needed)}, whose shape is "
            f"{show_shape(shape)}. Give one, for example with {remedy}, or samples (`inputs`).",
            {"inputs": needed},
        )


def settled_shapes(graph: Graph) -> dict[str, Sizes]:
    """The shapes of the inputs that are open in the file, and that something else has sized."""
    shapes = {}
    for port in graph.inputs:
        tensor = graph.tensors[port.tensor]
        is_open = open_axes(tensor.shape or (), graph.batch_axis(port))
        if is_open and tensor.example is not None and port.name not in graph.guessed:
            shapes[port.name] = tensor.example
    return shapes


@contextmanager
def explaining_guesses(graph: Graph) -> Iterator[None]:
    """Where a run on generated inputs fails, say which of their sizes nobody gave."""
    try:
        yield
    except StagecutError as error:
        guessed = [port for port in graph.inputs if port.name in graph.guessed]
        remedy = guess_remedy({port.name: graph.tensors[port.tensor].example for port in guessed})
        run_failed = error.code in ("model_failed", "stage_failed")
        if not remedy or not run_failed or remedy in error.detail:
            raise
        raise StagecutError(error.code, f"{error.detail} {remedy}", error.data) from None
