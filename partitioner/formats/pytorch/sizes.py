"""Which sizes of a module's inputs may stay open, learnt by running it at others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import torch

from partitioner.formats.pytorch.exporting import Axes, Exportable, Tensors, Trial, answers, trial

BATCH, _SEQUENCE = "batch", "sequence"


def ways_to_open(job: Exportable) -> list[Axes]:
    """The most open first. The last has the sizes of the examples."""
    first, second = (_batch_at(job, axis) for axis in (0, 1))
    # torch's recurrent and attention layers take time first, unless they are told otherwise.
    is_time_first = _mixes(job, first) and second and not _mixes(job, second)
    batch = second if is_time_first else first
    lengths = _lengths(job, [0] if is_time_first else [1, 2])
    both = {key: {**batch.get(key, {}), **lengths.get(key, {})} for key in {**batch, **lengths}}
    ways: list[Axes] = [both, batch, lengths, {}]
    return [axes for n, axes in enumerate(ways) if axes not in ways[n + 1 :]]


def _batch_at(job: Exportable, axis: int) -> Axes:
    """That axis of the first input, in all that have it as long."""
    sizes = {
        name: tensor.shape[axis]
        for name, tensor in job.example.items()
        if (_may_be_sequence(tensor) if axis else tensor.ndim)
    }
    first = next(iter(sizes.values()), None)
    axes = {name: {axis: BATCH} for name, size in sizes.items() if size == first}
    return axes if axes and _runs(job, axes) else {}


def _mixes(job: Exportable, axes: Axes) -> bool:
    """Whether the last row gets another answer on its own."""
    last = {key: job.example[key].narrow(axis, -1, 1) for key in axes for axis in axes[key]}
    try:
        together, alone = answers(job, job.example), answers(job, job.example | last)
        whole, part = next(zip(together.values(), alone.values(), strict=True))
        end = whole[tuple(slice(-size, None) for size in part.shape)]
        return not torch.allclose(end, part, rtol=1e-3, atol=1e-4)
    except Exception:
        return True


def _lengths(job: Exportable, candidates: list[int]) -> Axes:
    """An axis of tokens, masks and series. That of a series may be its last, as Conv1d has it."""
    example = job.example
    for candidate in candidates:
        places = {key: min(candidate, tensor.ndim - 1) for key, tensor in example.items()}
        likely = [key for key in example if _may_be_sequence(example[key])]
        # A mask may be made of floats.
        possible = [key for key in example if example[key].ndim in (2, 3)]
        axes: dict[str, dict[int, str]] = {}
        lengths = dict.fromkeys(example[key].shape[places[key]] for key in likely)
        for number, length in enumerate(lengths, 1):
            name = f"{_SEQUENCE}_{number}" if axes else _SEQUENCE
            groups = (
                {k: {places[k]: name} for k in keys if example[k].shape[places[k]] == length}
                for keys in (likely, possible)
            )
            axes |= next((group for group in groups if _runs(job, group)), {})
        if axes:
            return axes
    return {}


def _may_be_sequence(tensor: Any) -> bool:
    return bool(tensor.ndim == 3 or (tensor.ndim == 2 and not tensor.is_floating_point()))


def _runs(job: Exportable, axes: Axes) -> bool:
    try:
        answers(job, at_other_sizes(job.example, axes))
    except Exception:
        return False
    return True


def at_other_sizes(example: Tensors, axes: Axes) -> Tensors:
    """Shorter where it can be, since a model's positions may end at the example's length."""
    return resized(example, axes, lambda _, size: size - 1 if size > 2 else 3)


def trials_at(job: Exportable, doubtful: Sequence[int]) -> Iterator[Trial]:
    """With each open axis at each of these sizes, where the module takes it."""
    names = {name for named in job.axes.values() for name in named.values()}
    for changed, size in product(sorted(names), doubtful):
        axes = {
            key: {a: n for a, n in named.items() if n == changed} for key, named in job.axes.items()
        }
        with suppress(Exception):
            yield trial(job, resized(job.example, axes, lambda _name, _own: size))  # noqa: B023


def resized(example: Tensors, axes: Axes, size_for: Callable[[str, int], int]) -> Tensors:
    """Rows are left out or repeated, so the values stay ones that the module takes."""
    changed = dict(example)
    for key, named in axes.items():
        for axis, name in named.items():
            size = example[key].shape[axis]
            rows = torch.arange(size_for(name, size), device=example[key].device) % size
            changed[key] = changed[key].index_select(axis, rows)
    return changed


def fixed_notes(example: Tensors, axes: Axes) -> Iterator[str]:
    opened = {name for named in axes.values() for name in named.values()}
    reason = "as in `example_inputs`, since the module or its export does not work with another."
    if BATCH not in opened:
        yield f"The batch size is fixed, {reason}"
    if not opened - {BATCH} and any(map(_may_be_sequence, example.values())):
        yield f"The length of the inputs is fixed, {reason}"
