"""A user's own module. Its code exists only in the user's process, so this runs there."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from partitioner import limits
from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory, summarise
from partitioner.formats.base import Arrays
from partitioner.formats.pytorch import exporting, sizes
from partitioner.formats.pytorch.exporting import Axes, Exportable, MismatchError, Tensors
from partitioner.progress import Progress


def save_module(
    progress: Progress, module: Any, example_inputs: Any, path: Path
) -> tuple[Arrays, list[str]]:
    """Returns the examples by the names of the file's inputs, and notes."""
    name = type(module).__name__
    if any(tensor.dtype == torch.bfloat16 for tensor in module.parameters()):
        detail = f"'{name}' has bfloat16 weights, which ONNX Runtime lacks on a CPU."
        raise StagecutError("conversion_failed", f"{detail} Give `module.float()`.")
    size = sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
    limits.check_model_size(name, size)
    limits.require_space(path.parent, size, f"Exporting '{name}'")
    with _evaluating(module):
        given = _bound(module, example_inputs)
        for attempt in sizes.ways_to_open(given):
            progress.check()
            progress.update(0, f"Exporting {name}")
            try:
                difference = _export(given, attempt, path)
                break
            except Exception as error:
                if is_disk_full(error) or is_out_of_memory(error):
                    raise
                failure = error
        else:
            raise _refusal(name, failure) from failure
    note = (
        f"Exported from PyTorch. Its outputs differ from the module's by {difference:.1e} at most."
    )
    arrays = {key: tensor.detach().cpu().numpy().copy() for key, tensor in given.example.items()}
    return arrays, [note, *sizes.fixed_notes(given.example, attempt)]


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    """Each part keeps its own mode, as a frozen part of a training model has."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def _bound(module: Any, example_inputs: Any) -> Exportable:
    """Tensors become inputs, named after the arguments. Any other value stays as it is given."""
    if isinstance(example_inputs, Mapping):
        args, kwargs = (), dict(example_inputs)
    else:
        is_many = isinstance(example_inputs, tuple | list)
        args, kwargs = tuple(example_inputs) if is_many else (example_inputs,), {}
    args, kwargs = pytree.tree_map_only(np.ndarray, torch.tensor, (args, kwargs))
    leaves, structure = pytree.tree_flatten_with_path((args, kwargs))
    parameters = inspect.signature(module.forward).parameters.values()
    ordered = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names: dict[int, str] = {}
    for place, ((_, first, *inner), leaf) in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            number = getattr(first, "idx", None)
            start = first.key if number is None else dict(enumerate(ordered)).get(number)
            names[place] = _unused(_name(start or f"input_{number}", inner), names.values())

    def call(inputs: Tensors) -> Tensors:
        values = [inputs[names[n]] if n in names else leaf for n, (_, leaf) in enumerate(leaves)]
        args, kwargs = pytree.tree_unflatten(values, structure)
        outputs: Tensors = {}
        for keys, leaf in pytree.tree_flatten_with_path(module(*args, **kwargs))[0]:
            if isinstance(leaf, torch.Tensor):
                start = "" if keys and not hasattr(keys[0], "idx") else "output"
                outputs[_unused(_name(start, keys), [*inputs, *outputs])] = leaf
        return outputs

    job = Exportable(module, call, {name: leaves[n][1].detach() for n, name in names.items()}, {})
    try:
        has_outputs = bool(job.example and exporting.answers(job, job.example))
    except Exception as error:
        detail = f"The module does not run on `example_inputs`: {summarise(error, 250)}"
        remedy = "Give the arguments of its `forward`, as a tuple or a dict."
        raise StagecutError("invalid_inputs", f"{detail.rstrip('.')}. {remedy}") from error
    if not has_outputs:
        raise StagecutError(
            "invalid_inputs",
            "A module must take tensors, given as `example_inputs`, and return tensors: alone, or "
            "in a tuple, list or dict.",
        )
    return job


def _name(start: str, keys: Any) -> str:
    return "_".join(re.findall(r"\w+", f"{start} {pytree.keystr(tuple(keys))}")) or "output"


def _unused(name: str, taken: Any) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def _export(given: Exportable, axes: Axes, path: Path) -> float:
    # torch takes a size of 1 for fixed.
    example = sizes.resized(given.example, axes, lambda _, size: max(size, 2))
    job = replace(given, example=example, axes=axes)
    doubtful = exporting.export(job, path)
    single = sizes.resized(
        given.example, axes, lambda name, size: 1 if name == sizes.BATCH else size
    )
    inputs = [given.example, *([sizes.at_other_sizes(given.example, axes), single] if axes else [])]
    trials = [exporting.trial(job, each) for each in inputs]
    return exporting.compare(job, path, [*trials, *sizes.trials_at(job, doubtful)])


def _refusal(name: str, failure: Exception) -> StagecutError:
    if isinstance(failure, MismatchError):
        return StagecutError(
            "conversion_failed",
            f"The export of '{name}' does not answer as the module does: {failure}. Check that "
            "the module draws no random numbers and keeps no state between calls.",
        )
    return StagecutError(
        "conversion_failed",
        f"torch cannot export '{name}': {exporting.cause_of(failure)}. Change the module so that "
        "torch.export takes it: no branch may depend on a tensor's values.",
    )
