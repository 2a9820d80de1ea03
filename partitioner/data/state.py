"""Samples that leave a model's state out. Each then starts from zeros."""

from typing import Any

import numpy as np

from partitioner.data.samples import Samples, as_feeds, read_arrays
from partitioner.errors import StagecutError
from partitioner.execution.bundle.state import describe_generation, describe_state
from partitioner.graph.examples import with_batch
from partitioner.graph.fitting import describe_inputs
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import require_shapes
from partitioner.graph.state import without_state
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.feeding import count_rows
from partitioner.runtime.state import Carried, ports_given
from partitioner.runtime.streams import frames_of


def given_feeds(graph: Graph, given: Samples, progress: Progress) -> Feeds:
    """The inputs that these arrays hold, which are all of them unless the model has state."""
    arrays = read_arrays(given)
    ports = ports_given(_outline(graph), arrays)
    if len(ports) == len(graph.inputs) or graph.decoder:
        return as_feeds(ports, arrays, progress)
    try:
        frames = frames_of(ports, arrays)
    except ValueError as error:
        raise StagecutError("invalid_inputs", str(error)) from None
    axes = {port["id"]: port["batch_axis"] for port in ports}
    if len(frames) > 1 and without_state(graph).fixed_batch:
        progress.notice(f"The model fixes its batch. Its sample is frame 1 of {len(frames):,}.")
    return {
        key: first if axes[key] is None else np.concatenate([f[key] for f in frames], axes[key])
        for key, first in frames[0].items()
    }


def with_zero_state(graph: Graph, feeds: Feeds) -> Feeds:
    """A language model's caches are empty, and all other state has the size of its example."""
    missing = [port for port in graph.inputs if port.tensor not in feeds]
    if not (missing and graph.state):
        return feeds
    if graph.decoder:
        try:
            return feeds | Carried(_outline(graph)).missing_from(feeds)
        except ValueError as error:
            raise StagecutError("invalid_inputs", str(error)) from None
    if any(port.name in graph.shapes_needed for port in missing):
        require_shapes(graph)
    rows, filled = count_rows(describe_inputs(without_state(graph)), feeds), dict(feeds)
    for port in missing:
        tensor = graph.tensors[port.tensor]
        shape = with_batch(tensor.example or (), graph.batch_axis(port), rows)
        filled[port.tensor] = np.zeros(shape, tensor.dtype)
    return {port.tensor: filled[port.tensor] for port in graph.inputs}


def _outline(graph: Graph) -> dict[str, Any]:
    """As much of a manifest as feeding takes."""
    inputs = describe_inputs(graph)
    outline = {
        "inputs": inputs,
        "tensors": {port["id"]: port for port in inputs},
        "state": describe_state(graph),
    }
    return outline | ({"generation": describe_generation(graph, ())} if graph.decoder else {})
