"""Shapes that static inference cannot find, learnt by running the model once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from partitioner.errors import StagecutError, summarise
from partitioner.formats.base import Arrays
from partitioner.graph.examples import show_shape
from partitioner.graph.graph import Tensor
from partitioner.processes.child import is_out_of_memory


def probe_shapes(
    tensors: dict[str, Tensor],
    fed: Mapping[str, tuple[int, ...] | None],
    wanted: Collection[str],
    evaluate: Callable[[Arrays, Sequence[str]], Arrays],
    always: bool = False,
) -> dict[str, Tensor]:
    """With `always`, inference has failed, and a failed run is the user's answer."""
    tensors = {**tensors, **{key: replace(tensors[key], example=fed[key]) for key in fed}}
    missing = [
        key
        for key in sorted(wanted)
        if key not in fed and (always or tensors[key].example is None or tensors[key].shape is None)
    ]
    if not missing:
        return tensors
    feeds = {
        key: np.ones(shape or (), "S1" if tensors[key].dtype == "string" else tensors[key].dtype)
        for key, shape in fed.items()
    }
    try:
        results = evaluate(feeds, missing)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        if not always:
            return tensors  # made-up values may fail a check that real ones pass
        shapes = ", ".join(f"{key} {show_shape(shape)}" for key, shape in fed.items())
        raise StagecutError(
            "shape_mismatch",
            f"The model does not run with the input shapes {shapes}: {summarise(error, 300)} "
            "Give other input shapes.",
        ) from None
    for key, value in results.items():
        tensor = tensors[key]
        tensors[key] = replace(
            tensor,
            example=value.shape,
            shape=(None,) * value.ndim if tensor.shape is None else tensor.shape,
            dtype=value.dtype.name if tensor.dtype == "unknown" else tensor.dtype,
        )
    return tensors
