"""Writes a module as an ONNX file, and compares the file with the module."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from partitioner.errors import summarise
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine

Tensors = dict[str, Any]
# Inputs, and the module's outputs for them.
Trial = tuple[Tensors, Tensors]
# For each input, the names of the axes that stay open.
Axes = Mapping[str, Mapping[int, str]]

# Of an output's largest value. Sums in another order differ by about a hundredth of this.
_TOLERANCES = {"float16": 1e-2}
_TOLERANCE = 1e-4
_MOST_TRIED_SIZE = 8193
# The rest has the paths and the source lines of whoever exported it.
_KEPT_METADATA = ("namespace", "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy")


class MismatchError(Exception):
    """The file does not answer as the module does."""


@dataclass(frozen=True)
class Exportable:
    """`call` runs `module`, from named tensors to named tensors."""

    module: Any
    call: Callable[[Tensors], Tensors]
    example: Tensors
    axes: Axes


class _Root(torch.nn.Module):  # type: ignore[misc]
    """Has the module's own parts, where a wrapper would put its name before all of theirs."""

    def __init__(self, job: Exportable) -> None:
        super().__init__()
        for part in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            object.__setattr__(self, part, getattr(job.module, part))
        self.training = False
        self._call, self._names = job.call, list(job.example)

    def forward(self, inputs: list[Any]) -> list[Any]:
        return list(self._call(dict(zip(self._names, inputs, strict=True))).values())


def export(job: Exportable, path: Path) -> list[int]:
    """Its weights go beside it, in a file that ends in .data.

    torch settles a branch on a size by narrowing that size's range, which the file forgets. This
    gives the sizes just outside such ranges.
    """
    with torch.no_grad(), quiet():
        program = torch.onnx.export(
            _Root(job),
            # torch takes the same tensor twice for one input.
            ([tensor.clone() for tensor in job.example.values()],),
            input_names=list(job.example),
            output_names=list(answers(job, job.example)),
            dynamic_shapes=([dict(job.axes.get(name, {})) for name in job.example],),
            dynamo=True,
            verbose=False,
        )
    model = program.model
    for part in (model.graph, *model.functions.values()):
        part.metadata_props.clear()
        for node in part.all_nodes():
            for key in node.metadata_props.keys() - _KEPT_METADATA:
                del node.metadata_props[key]
    for value in model.graph.inputs:
        # torch leaves its own names on sizes that it cannot prove equal.
        shape = value.shape.copy()
        for axis, name in job.axes.get(value.name, {}).items():
            if not isinstance(shape[axis], int):
                shape[axis] = name
        value.shape = shape
    program.save(path, external_data=True)
    ranges = program.exported_program.range_constraints.values()
    outside = (size for span in ranges for size in (span.lower - 1, span.upper + 1))
    return sorted({int(size) for size in outside if 1 < size <= _MOST_TRIED_SIZE})


def compare(job: Exportable, path: Path, trials: Sequence[Trial]) -> float:
    """The largest difference in any output. Raises MismatchError if one is too large."""
    try:
        engine = OnnxRuntimeEngine(path, {"inputs": list(job.example), "frugal": True})
        results = [engine([_array(tensor) for tensor in inputs.values()]) for inputs, _ in trials]
    except MemoryError:
        raise
    except Exception as error:
        raise MismatchError(f"ONNX Runtime cannot run it: {summarise(error, 250)}") from None
    return max(
        difference(name, _array(expected), found)
        for (_, outputs), result in zip(trials, results, strict=True)
        for (name, expected), found in zip(outputs.items(), result, strict=True)
    )


def trial(job: Exportable, inputs: Tensors) -> Trial:
    return inputs, answers(job, inputs)


def answers(job: Exportable, inputs: Tensors) -> Tensors:
    """On copies, since a module may change its inputs."""
    with torch.no_grad():
        return job.call({name: tensor.clone() for name, tensor in inputs.items()})


def difference(name: str, expected: Any, found: Any) -> float:
    """Raises MismatchError if it is too large."""
    if expected.shape != found.shape:
        raise MismatchError(f"'{name}' has the shape {found.shape}, not {expected.shape}")
    share = _TOLERANCES.get(expected.dtype.name, _TOLERANCE) if expected.dtype.kind == "f" else 0
    expected, found = expected.astype("float64"), found.astype("float64")
    finite = np.isfinite(expected)
    if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
        raise MismatchError(f"'{name}' is finite where it should not be")
    largest = np.abs(expected[finite]).max(initial=0)
    gap = float(np.abs(expected[finite] - found[finite]).max(initial=0))
    if not gap <= share * largest:
        raise MismatchError(f"'{name}' differs by {gap:.2g}, at values to {largest:.2g}")
    return gap


def _array(tensor: Any) -> Any:
    return tensor.detach().cpu().contiguous().numpy()


def cause_of(error: BaseException) -> str:
    """The exporter wraps it in a page of advice."""
    while error.__cause__:
        error = error.__cause__
    first = str(error).strip().split("\n")[0]
    return summarise(ValueError(first) if first else error, 250).rstrip(".")


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter's warnings are about its own workings."""
    earlier = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(earlier)
