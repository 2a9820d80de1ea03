"""Sizes and types that a file does not state, learnt by running the model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partitioner.errors import StagecutError, is_out_of_memory, summarise
from partitioner.formats.base import Arrays, Source
from partitioner.graph.dimensions import DimensionNames
from partitioner.graph.examples import BatchAxes, Examples, candidate_examples
from partitioner.graph.graph import Port, Shape, Tensor
from partitioner.runtime.inputs import holds_lengths, match_inputs, sequence_length

_RANDOM_RUNS = 9

Evaluate = Callable[[Arrays, Sequence[str]], Arrays]


class Probe:
    """A model's inputs, with the shapes and samples that the user gave for them."""

    def __init__(
        self,
        source: Source,
        ports: Sequence[Port],
        tensors: Mapping[str, Tensor],
        dimension_names: DimensionNames | None = None,
    ) -> None:
        self._inputs = {port.name: tensors[port.tensor] for port in ports}
        self._samples = _by_input(self._inputs, source.samples)
        sampled = {name: array.shape for name, array in self._samples.items()}
        given = {**sampled, **source.input_shapes}
        # Where the file gives no rank, the user's shape does.
        self.declared: dict[str, Shape | None] = {n: t.shape for n, t in self._inputs.items()}
        for name, shape in given.items():
            if name in self.declared and self.declared[name] is None:
                is_fixed = name in source.input_shapes and shape
                self.declared[name] = (None, *shape[1:]) if is_fixed else (None,) * len(shape)
        names = dimension_names or {}
        self._candidates = list(candidate_examples(self.declared, given, names, source.dims))
        self.examples = self._candidates[0]

    @property
    def batch_axes(self) -> BatchAxes:
        """By tensor, as `Graph` has them."""
        return {tensor.id: self.examples.batch_axes[name] for name, tensor in self._inputs.items()}

    @property
    def dimensions(self) -> dict[str, tuple[str | None, ...]]:
        return {tensor.id: self.examples.dimensions[name] for name, tensor in self._inputs.items()}

    def choose_examples(self, run: Callable[[Arrays], object]) -> None:
        """Take the first way of sizing the inputs with which the model runs, if there is one."""

        def runs(examples: Examples) -> bool:
            try:
                for batch_size in (1, 2):
                    run(self._feeds(examples, batch_size))
            except Exception:
                return False
            return True

        if len(self._candidates) > 1:
            self.examples = next(filter(runs, self._candidates), self.examples)

    def complete(
        self,
        tensors: Mapping[str, Tensor],
        wanted: Collection[str],
        evaluate: Evaluate,
        must_run: bool = False,
        is_random: bool = False,
    ) -> dict[str, Tensor]:
        """Fill in what is unknown of the wanted tensors.

        With `must_run`, inference has failed, and a failed run is the user's answer. Where noise
        may decide a size, the median of several runs is taken.
        """
        fed = {
            tensor.id: replace(tensors[tensor.id], example=self.examples.shapes[name])
            for name, tensor in self._inputs.items()
        }
        found = {**tensors, **fed}
        settled = {key for key in wanted if found[key].is_typed and found[key].example is not None}
        missing = sorted(set(wanted) - fed.keys() - (set() if must_run else settled))
        if not missing:
            return found
        try:
            feeds = self._feeds(self.examples, 1)
            runs = [
                {key: _as_seen(found[key], x) for key, x in evaluate(feeds, missing).items()}
                for _ in range(_RANDOM_RUNS if is_random else 1)
            ]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if not must_run:
                return found  # made-up values may fail a check that real ones pass
            raise self.examples.failure(summarise(error, 300)) from None
        runs.sort(key=lambda seen: sum(tensor.elements for tensor in seen.values()))
        return found | runs[len(runs) // 2]

    def _feeds(self, examples: Examples, batch_size: int) -> Arrays:
        """The user's first sample where it has the example's shape, and ones otherwise."""
        feeds = {}
        length = sequence_length(shape or () for shape in examples.shapes.values())
        for name, tensor in self._inputs.items():
            shape, axis = examples.shapes[name] or (), examples.batch_axes[name]
            array = self._samples.get(name)
            if array is not None and axis is not None and array.shape[axis]:
                array = array.take([0], axis)
            if array is None or array.shape != shape:
                is_text = tensor.dtype == "string"
                array = np.full(shape, "1", object) if is_text else np.ones(shape, tensor.dtype)
                if length and holds_lengths(name, tensor.dtype, shape):
                    array[:] = length
            feeds[tensor.id] = array if axis is None else array.repeat(batch_size, axis)
        return feeds


def _by_input(inputs: Mapping[str, Tensor], samples: Arrays | None) -> Arrays:
    if samples is None:
        return {}
    ports = [{**tensor.to_dict(), "name": name, "id": name} for name, tensor in inputs.items()]
    try:
        return match_inputs(ports, samples)
    except ValueError as error:
        raise StagecutError("invalid_inputs", str(error)) from None


def _as_seen(tensor: Tensor, value: Any) -> Tensor:
    seen_dtype = "string" if value.dtype == object else value.dtype.name
    return replace(
        tensor,
        example=value.shape,
        shape=(None,) * value.ndim if tensor.shape is None else tensor.shape,
        dtype=seen_dtype if tensor.dtype == "unknown" else tensor.dtype,
    )
