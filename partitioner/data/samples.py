"""Inputs to verify and benchmark with: the user's own, or generated to suit the model."""

import math
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np

from partitioner import limits
from partitioner.errors import StagecutError, summarise
from partitioner.formats.archives import ZIP_FAULTS
from partitioner.graph.decoder import Decoder
from partitioner.graph.examples import Sizes, with_batch
from partitioner.graph.graph import Graph, Tensor
from partitioner.graph.guesses import require_shapes
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.inputs import holds_lengths, input_notes, match_inputs, sequence_length

Samples = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any] | np.ndarray[Any, Any]

_WORDS = ("the", "a", "cut", "stage", "model", "good", "bad")


def read_arrays(samples: Samples) -> dict[str, Any]:
    if isinstance(samples, Mapping):
        return dict(samples)
    if isinstance(samples, np.ndarray):
        return {"arr_0": samples}
    if not isinstance(samples, str | os.PathLike):
        return {f"arr_{index}": array for index, array in enumerate(samples)}
    path = Path(samples)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(info.file_size for info in archive.infolist())
            if size > limits.MAX_SAMPLE_BYTES:
                raise limits.too_large("The arrays have", size, limits.MAX_SAMPLE_BYTES, "bytes")
        loaded = np.load(path, allow_pickle=False)
        return {"arr_0": loaded} if isinstance(loaded, np.ndarray) else _unpack(loaded)
    except FileNotFoundError:
        raise StagecutError(
            "file_not_found", f"There is no file '{path}'. Check the path."
        ) from None
    except (OSError, MemoryError, SyntaxError, *ZIP_FAULTS) as error:
        cause = (
            "it holds Python objects or is not a NumPy file" if "pickle" in str(error) else error
        )
        raise StagecutError(
            "invalid_inputs",
            f"The sample inputs cannot be read: {summarise(ValueError(cause), 150)}. Save plain "
            "arrays with numpy.savez.",
        ) from None


def _unpack(archive: Mapping[str, Any]) -> dict[str, Any]:
    """File names or the like often lie beside the inputs, and only matter if they are used."""
    arrays = {}
    for name in archive:
        try:
            arrays[name] = archive[name]
        except ValueError as error:
            if "pickle" not in str(error) or len(archive) == 1:
                raise
            arrays[name] = _Pickled(name)
    return arrays


@dataclass(frozen=True)
class _Pickled:
    name: str

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise ValueError(
            f"The array '{self.name}' holds Python objects. Save plain arrays with numpy.savez."
        )


def as_feeds(
    ports: Sequence[Mapping[str, Any]], samples: Samples, progress: Progress | None = None
) -> Feeds:
    arrays = read_arrays(samples)
    try:
        feeds = match_inputs(ports, arrays)
    except ValueError as error:
        raise StagecutError("invalid_inputs", str(error)) from None
    for note in input_notes(ports, arrays):
        (progress or Progress()).notice(note)
    return feeds


def require_samples(graph: Graph, feeds: Feeds) -> None:
    """A tensor may be empty, as a first cache is, but a batch of nothing proves nothing."""
    axes = {port.tensor: graph.batch_axis(port) for port in graph.inputs}
    sizes = [feeds[key].shape[axis : axis + 1] for key, axis in axes.items() if axis is not None]
    if set(sizes) == {(0,)}:
        raise StagecutError("invalid_inputs", "The inputs hold no sample. Give one or more.")


def generate(graph: Graph, batch_size: int, seed: int = 0) -> Feeds:
    """Random inputs within the model's vocabularies, with padding where a sequence may have it."""
    require_shapes(graph)
    shapes = {port.tensor: graph.tensors[port.tensor].example or () for port in graph.inputs}
    return _generate(graph, shapes, batch_size, seed)


def generate_like(graph: Graph, feeds: Feeds) -> Feeds:
    """One random sample that takes nothing but its sizes from these."""
    return _generate(graph, {key: array.shape for key, array in feeds.items()}, 1, 0)


def _generate(graph: Graph, shapes: Mapping[str, Sizes], batch_size: int, seed: int) -> Feeds:
    random = np.random.default_rng(seed)
    feeds = {}
    for port in graph.inputs:
        tensor = graph.tensors[port.tensor]
        shape = with_batch(shapes[port.tensor], graph.batch_axis(port), batch_size)
        size = math.prod(shape) * 8
        if size > limits.MAX_SAMPLE_BYTES:
            raise limits.too_large(
                f"'{port.name}' would take", size, limits.MAX_SAMPLE_BYTES, "bytes"
            )
        feeds[tensor.id] = _values(tensor, shape, input_hints(graph, tensor), random)
    length = sequence_length(shapes.values())
    for port in graph.inputs:
        values = feeds[port.tensor]
        # Random zeros and ones would mask nearly all of the sequence that these measure.
        if length and holds_lengths(port.name, values.dtype.name, values.shape):
            values[:] = length
    if graph.decoder:
        _continue_caches(graph, graph.decoder, feeds)
    return feeds


def _continue_caches(graph: Graph, decoder: Decoder, feeds: Feeds) -> None:
    """A decoder's mask and positions must agree with the length of its caches."""
    past = max((feeds[s.input].shape[s.axis] for s in graph.state if s.axis is not None), default=0)
    new = feeds[decoder.tokens].shape[1]
    for key, role in decoder.roles.items():
        if role in ("positions", "places"):
            feeds[key][...] = past + np.arange(feeds[key].shape[-1])
        elif role != "tokens":
            feeds[key][...] = {"mask": 1, "types": 0, "has_past": past > 0}.get(role, new)


class Hints(TypedDict, total=False):
    vocabulary: int
    padding_value: float


def input_hints(graph: Graph, tensor: Tensor) -> Hints:
    """What the first layers to read an input's values expect of them."""
    hints = Hints()
    pending, seen = [tensor.id], set()
    while pending:
        for node in graph.consumers[pending.pop()]:
            if size := node.attrs.get("vocabulary"):
                hints["vocabulary"] = min(size, hints.get("vocabulary") or size)
            elif "padding_value" in node.attrs:
                hints["padding_value"] = node.attrs["padding_value"]
            elif node.flops == 0 and node.id not in seen and node.op.lower() != "shape":
                seen.add(node.id)
                pending += [output.id for output in node.outputs]
    return hints


def _values(
    tensor: Tensor, shape: tuple[int, ...], hints: Hints, random: np.random.Generator
) -> Any:
    if tensor.dtype == "string":
        return np.asarray(random.choice(_WORDS, shape), dtype=object)
    padding = hints.get("padding_value")
    values: Any
    if "vocabulary" in hints:
        values, padding = random.integers(0, hints["vocabulary"], shape), 0
    elif tensor.dtype in ("int8", "uint8", "int16"):
        span = np.iinfo(tensor.dtype)
        values = random.integers(span.min, span.max, shape, endpoint=True)
    elif "float" in tensor.dtype:
        values = random.random(shape)
    else:
        # Nothing is known of these, and masks and segment ids are the usual case.
        values = random.random(shape) < 0.8
    values = np.array(values).astype(tensor.dtype)
    if padding is not None and len(shape) > 1 and shape[1] > 1:
        values[::2, (shape[1] + 1) // 2 :] = padding
    return values
