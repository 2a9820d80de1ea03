"""Names for the sizes that inputs leave open. Inputs that share a name share its size."""

from collections.abc import Iterable, Mapping, Sequence

from partitioner.errors import StagecutError
from partitioner.graph.graph import Shape
from partitioner.wording import name_some, suggest

# For each input, a name or None for each axis.
DimensionNames = Mapping[str, Sequence[str | None]]

_BATCH = "batch"
# By the input's rank, for files that name nothing.
_IMAGE_RANK, _IMAGE_NAMES = 4, ("height", "width")


def open_axes(shape: Shape, batch_axis: int | None) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size is None and axis != batch_axis]


def name_axes(
    input_name: str, shape: Shape, own: Sequence[str | None], batch_axis: int | None
) -> tuple[str | None, ...]:
    """The file's `own` names, and usual ones for the open axes that it gives none."""
    axes = open_axes(shape, batch_axis)
    usual: Sequence[str] = [f"{input_name}.{axis}" for axis in axes]
    if len(axes) == 1:
        usual = ["sequence"]
    elif len(axes) == len(_IMAGE_NAMES) and len(shape) == _IMAGE_RANK:
        usual = _IMAGE_NAMES
    names = dict(zip(axes, usual, strict=True))
    if batch_axis is not None:
        names[batch_axis] = _BATCH
    names |= {axis: name for axis, name in enumerate(own) if name}
    return tuple(names.get(axis) if size is None else None for axis, size in enumerate(shape))


def size_of(name: str | None, sizes: Mapping[str, int]) -> int | None:
    """Exporters also name a sum, as in `past_sequence_length + 1`."""
    if name is None or name in sizes:
        return sizes.get(name or "")
    terms = [term.strip() for term in name.split("+")]
    values = [int(term) if term.isdecimal() else sizes.get(term) for term in terms]
    return None if None in values else sum(filter(None, values))


def check_dims(dims: Iterable[str], lengths: Sequence[str], batches: Sequence[str]) -> None:
    for name in dims:
        if name in lengths:
            continue
        if name in batches:
            remedy = "Figures are for one sample. Set a job's `batch_size` instead."
            raise StagecutError("unknown_dimension", f"'{name}' is the model's batch. {remedy}")
        offered = f"It has {name_some(lengths, 20)}." if lengths else "It fixes all its sizes."
        raise StagecutError(
            "unknown_dimension",
            f"The model has no open dimension '{name}'.{suggest(name, lengths)} {offered}",
        )
