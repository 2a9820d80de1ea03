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
from partitioner.formats.pytorch import exporting
from partitioner.formats.pytorch.exporting import Axes, Exportable, MismatchError, Tensors
from partitioner.progress import Progress

_BATCH, _SEQUENCE = "batch", "sequence"


def save_module(
    progress: Progress, module: Any, example_inputs: Any, path: Path
) -> tuple[Arrays, list[str]]:
    """Returns the examples by the names of the file's inputs, and notes."""
    name = type(module).__name__
    size = sum(tensor.nbytes for tensor in (*module.parameters(), *module.buffers()))
    limits.check_model_size(name, size)
    limits.require_space(path.parent, size, f"Exporting '{name}'")
    with _evaluating(module):
        given = _bound(module, example_inputs)
        for attempt in _attempts(_batch_axes(given), _length_axes(given)):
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
    return arrays, [note, *_fixed_notes(given.example, attempt)]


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


def _batch_axes(job: Exportable) -> Axes:
    """The first axis of the first input, in all that have it as long."""
    sizes = {name: len(tensor) for name, tensor in job.example.items() if tensor.ndim}
    first = next(iter(sizes.values()), None)
    axes = {name: {0: _BATCH} for name, size in sizes.items() if size == first}
    return axes if axes and _runs(job, axes) else {}


def _length_axes(job: Exportable) -> Axes:
    """The second axis of tokens and masks, and of series; or the last one, as Conv1d has it."""
    for series_axis in (1, 2):
        places = {
            name: series_axis if tensor.ndim == 3 else 1
            for name, tensor in job.example.items()
            if _may_be_sequence(tensor)
        }
        lengths = list(dict.fromkeys(job.example[key].shape[axis] for key, axis in places.items()))
        axes: dict[str, dict[int, str]] = {}
        for length in lengths:
            label = f"{_SEQUENCE}_{lengths.index(length) + 1}" if axes else _SEQUENCE
            # A mask may be made of floats.
            wide = {k: 1 for k, tensor in job.example.items() if tensor.ndim == 2} | places
            for chosen in (places, wide):
                group = {
                    k: {a: label} for k, a in chosen.items() if job.example[k].shape[a] == length
                }
                if _runs(job, group):
                    axes |= group
                    break
        if axes:
            return axes
    return {}


def _may_be_sequence(tensor: Any) -> bool:
    return bool(tensor.ndim == 3 or (tensor.ndim == 2 and not tensor.is_floating_point()))


def _runs(job: Exportable, axes: Axes) -> bool:
    try:
        exporting.answers(job, _other_sizes(job.example, axes))
    except Exception:
        return False
    return True


def _attempts(batch: Axes, lengths: Axes) -> list[Axes]:
    """The most open first. The last has the sizes of the examples."""
    both = {key: {**batch.get(key, {}), **lengths.get(key, {})} for key in {**batch, **lengths}}
    ways: list[Axes] = [both, batch, lengths, {}]
    return [axes for n, axes in enumerate(ways) if axes not in ways[n + 1 :]]


def _export(given: Exportable, axes: Axes, path: Path) -> float:
    # torch takes a size of 1 for fixed.
    example = _resized(given.example, axes, lambda _, size: max(size, 2))
    job = replace(given, example=example, axes=axes)
    exporting.export(job, path)
    single = _resized(given.example, axes, lambda name, size: 1 if name == _BATCH else size)
    trials = [given.example, *([_other_sizes(given.example, axes), single] if axes else [])]
    return exporting.compare(job, path, trials)


def _other_sizes(example: Tensors, axes: Axes) -> Tensors:
    """Shorter where it can be, since a model's positions may end at the example's length."""
    return _resized(example, axes, lambda _, size: size - 1 if size > 3 else max(size, 2) + 1)


def _resized(example: Tensors, axes: Axes, size_for: Any) -> Tensors:
    """Rows are left out or repeated, so the values stay ones that the module takes."""
    resized = dict(example)
    for key, named in axes.items():
        for axis, name in named.items():
            size = example[key].shape[axis]
            rows = torch.arange(size_for(name, size), device=example[key].device) % size
            resized[key] = resized[key].index_select(axis, rows)
    return resized


def _fixed_notes(example: Tensors, axes: Axes) -> Iterator[str]:
    opened = {name for named in axes.values() for name in named.values()}
    remedy = "as in `example_inputs`, since the module or its export does not work with another."
    if _BATCH not in opened:
        yield f"The batch size is fixed, {remedy}"
    if not opened - {_BATCH} and any(map(_may_be_sequence, example.values())):
        yield f"The length of the inputs is fixed, {remedy}"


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
