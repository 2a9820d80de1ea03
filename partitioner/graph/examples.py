"""Concrete sizes for inputs that have dynamic dimensions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from partitioner.errors import StagecutError
from partitioner.graph.dimensions import (
    DimensionNames,
    check_dims,
    name_axes,
    open_axes,
    size_of,
)
from partitioner.graph.graph import Shape, leading_batch_axis
from partitioner.wording import name_some, setting

# One unknown dimension is a sequence length, for which any value gives a fair test.
ASSUMED_LENGTH = 32
_MOST_LENGTHS_TRIED = 6

Sizes = tuple[int, ...]
BatchAxes = dict[str, int | None]


@dataclass(frozen=True)
class Examples:
    """Each input's shape for one sample, by name. A shape of None is one that the user must give.

    `guessed` names the inputs that have a length which nobody gave.
    """

    shapes: dict[str, Sizes | None]
    batch_axes: BatchAxes
    guessed: tuple[str, ...] = ()
    dimensions: dict[str, tuple[str | None, ...]] = field(default_factory=dict)

    @property
    def complete(self) -> bool:
        return None not in self.shapes.values()

    @property
    def notes(self) -> tuple[str, ...]:
        by_shape: dict[Sizes | None, list[str]] = {}
        for name in self.guessed:
            by_shape.setdefault(self.shapes[name], []).append(name)
        return tuple(
            f"The length of {name_some(names, 3)} is dynamic. Figures assume the shape "
            f"{show_shape(shape)}; give real samples or a size to change that."
            for shape, names in by_shape.items()
        )

    def failure(self, cause: str) -> StagecutError:
        """The model has refused these shapes."""
        shapes = ", ".join(f"{name} {show_shape(shape)}" for name, shape in self.shapes.items())
        remedy = guess_remedy({name: self.shapes[name] for name in self.guessed})
        return StagecutError(
            "shape_mismatch",
            f"The model does not run with the input shapes {shapes}: {cause} "
            + (remedy or "Give other input shapes (`input_shapes`)."),
            {"inputs": list(self.guessed or self.shapes)},
        )


def guess_remedy(guessed: Mapping[str, Sizes | None]) -> str:
    if not guessed:
        return ""
    name, shape = next(iter(guessed.items()))
    form = setting("input_shapes", {name: shape})
    return (
        f"The model leaves the length of {name_some(list(guessed), 3)} open, and the shape "
        f"{show_shape(shape)} was a guess. Give the real one, in the form {form}."
    )


def show_shape(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown"
    return "(" + ", ".join("?" if size is None else str(size) for size in shape) + ")"


def fits(declared: Shape | None, actual: Sequence[int]) -> bool:
    return declared is None or (
        len(declared) == len(actual)
        and all(want in (None, got) for want, got in zip(declared, actual, strict=True))
    )


def known(shape: Sequence[int | None] | None) -> Sizes | None:
    """The shape if it has no unknown dimension."""
    if shape is None or None in shape:
        return None
    return tuple(size for size in shape if size is not None)


def with_batch(shape: Sizes, axis: int | None, size: int) -> Sizes:
    return tuple(size if index == axis else kept for index, kept in enumerate(shape))


def candidate_examples(
    declared: Mapping[str, Shape | None],
    given: Mapping[str, Sizes],
    names: DimensionNames,
    dims: Mapping[str, int],
) -> Iterator[Examples]:
    """The ways to size the inputs, the likeliest first. Only running the model can tell which.

    `dims` are sizes by name, and go over the `given` shapes.
    """
    _check_given(declared, given)
    named_axes = _batch_axes(declared, names)
    first = _sized(declared, given, named_axes, names, dims)
    check_dims(dims, *_lengths_and_batches(first))
    yield first
    if not first.complete:
        return
    if (moved_axes := _with_inner_batch(declared, named_axes)) != named_axes:
        yield _sized(declared, given, moved_axes, names, dims)
    lengths = _guessed_lengths(declared, first, names)
    if len(lengths) + len(dims) > 1:
        # A decoder's mask is as long as its cache and its new tokens together, or its cache
        # starts empty.
        together = (sum(dims.values()) or ASSUMED_LENGTH) + ASSUMED_LENGTH * (len(lengths) > 1)
        for size in dict.fromkeys((together, 2 * ASSUMED_LENGTH, 0)):
            for places in lengths[:_MOST_LENGTHS_TRIED]:
                changed = {n: with_batch(first.shapes[n] or (), axis, size) for n, axis in places}
                yield replace(first, shapes=first.shapes | changed)
    if given and any(axis is not None for axis in named_axes.values()):
        # What looked like a batch may be a count of nodes or of audio samples.
        yield replace(first, shapes={**first.shapes, **given}, batch_axes=dict.fromkeys(declared))


def _check_given(declared: Mapping[str, Shape | None], given: Mapping[str, Sizes]) -> None:
    if unknown := [name for name in given if name not in declared]:
        raise StagecutError(
            "unknown_input",
            f"A shape was given for {name_some(unknown)}, but the model's inputs are "
            f"{name_some(list(declared), 20)}. Use one of those names.",
        )
    for name, shape in given.items():
        if not fits(declared[name], shape) or min(shape, default=0) < 0:
            raise StagecutError(
                "shape_mismatch",
                f"Input '{name}' has the shape {show_shape(declared[name])}, which "
                f"{show_shape(shape)} does not fit. Give every size, that of the batch too.",
                {"inputs": list(given)},
            )


def _batch_axes(declared: Mapping[str, Shape | None], names: DimensionNames) -> BatchAxes:
    """The first axis, unless the model gives the batch's name to another one."""
    axes = {name: leading_batch_axis(shape) for name, shape in declared.items()}
    every_name = [dimension for name in declared for dimension in names.get(name, ()) if dimension]
    called_batch = [dimension for dimension in every_name if "batch" in dimension.lower()]
    leading = [names[name][0] for name in declared if axes[name] == 0 and names.get(name)]
    batch_name = next(iter(called_batch or leading), None)
    for name, dimensions in names.items():
        if batch_name and batch_name in dimensions:
            axes[name] = dimensions.index(batch_name)
    return axes


def _with_inner_batch(declared: Mapping[str, Shape | None], axes: BatchAxes) -> BatchAxes:
    """A recurrent state of the shape (layers, ?, units) follows the batch of the other inputs."""
    if all(axis is None for axis in axes.values()):
        return axes
    inner = {
        name: shape.index(None)
        for name, shape in declared.items()
        if axes[name] is None and shape and shape.count(None) == 1
    }
    return axes | inner


def _lengths_and_batches(examples: Examples) -> tuple[list[str], list[str]]:
    lengths, batches = dict[str, None](), dict[str, None]()
    for name, dimensions in examples.dimensions.items():
        for axis, dimension in enumerate(dimensions):
            if dimension:
                (batches if axis == examples.batch_axes[name] else lengths)[dimension] = None
    return list(lengths), list(batches)


def _sized(
    declared: Mapping[str, Shape | None],
    given: Mapping[str, Sizes],
    batch_axes: BatchAxes,
    own_names: DimensionNames,
    dims: Mapping[str, int],
) -> Examples:
    names = {
        name: name_axes(name, shape or (), own_names.get(name, ()), batch_axes[name])
        for name, shape in declared.items()
    }
    sizes = {
        dimension: size
        for name, shape in reversed([*given.items()])
        for axis, (dimension, size) in enumerate(zip(names[name], shape, strict=False))
        if dimension and axis != batch_axes[name]
    }
    sizes |= dims
    shapes: dict[str, Sizes | None] = {}
    guessed = []
    for name, shape in declared.items():
        filled = [*given.get(name, shape or ())]
        axes, is_guess = open_axes(shape or (), batch_axes[name]), False
        for axis in axes:
            dimension = names[name][axis]
            if dimension in dims or name not in given:
                filled[axis] = size_of(dimension, sizes)
                # Only the file can say that two inputs share a length.
                is_stated = dimension in dims or dimension in own_names.get(name, ())
                is_guess |= filled[axis] is None or not is_stated
        is_open = any(filled[axis] is None for axis in axes)
        if name not in given and (shape is None or (is_open and len(axes) > 1)):
            shapes[name] = None
            continue
        example = tuple(ASSUMED_LENGTH if size is None else size for size in filled)
        shapes[name] = with_batch(example, batch_axes[name], 1)
        guessed += [name] if is_guess and len(axes) == 1 else []
    return Examples(shapes, batch_axes, tuple(guessed), names)


def _guessed_lengths(
    declared: Mapping[str, Shape | None], examples: Examples, names: DimensionNames
) -> list[list[tuple[str, int]]]:
    """For each length, the inputs and axes that have it: by its name, or else by equal shapes."""
    places: dict[Hashable, list[tuple[str, int]]] = {}
    for name in examples.guessed:
        (axis,) = open_axes(declared[name] or (), examples.batch_axes[name])
        own_name = names[name][axis] if names.get(name) else None
        places.setdefault(own_name or declared[name], []).append((name, axis))
    return list(places.values())
