"""Concrete sizes for inputs that have dynamic dimensions."""

from collections.abc import Mapping, Sequence

from partitioner.errors import StagecutError
from partitioner.graph.graph import Shape
from partitioner.wording import name_some

# One unknown dimension is a sequence length, for which any value gives a fair test.
ASSUMED_LENGTH = 32


def show_shape(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown"
    return "(" + ", ".join("?" if size is None else str(size) for size in shape) + ")"


def fits(declared: Shape | None, actual: Sequence[int]) -> bool:
    return declared is None or (
        len(declared) == len(actual)
        and all(want in (None, got) for want, got in zip(declared, actual, strict=True))
    )


def known(shape: Sequence[int | None] | None) -> tuple[int, ...] | None:
    """The shape if it has no unknown dimension."""
    if shape is None or None in shape:
        return None
    return tuple(size for size in shape if size is not None)


def example_shapes(
    declared: Mapping[str, Shape | None], given: Mapping[str, Sequence[int]]
) -> tuple[dict[str, tuple[int, ...] | None], list[str]]:
    """Each input's shape for one sample (None if the user must say), and notes on guesses."""
    strangers = [name for name in given if name not in declared]
    if strangers:
        raise StagecutError(
            "unknown_input",
            f"A shape was given for {name_some(strangers)}, but the model's inputs are "
            f"{name_some(list(declared), 20)}. Use one of those names.",
        )
    examples: dict[str, tuple[int, ...] | None] = {}
    notes = []
    for name, shape in declared.items():
        if name in given:
            examples[name] = _from_given(name, shape, tuple(given[name]))
        elif shape is None or shape[1:].count(None) > 1:
            examples[name] = None
        else:
            examples[name] = tuple(
                size if size is not None else ASSUMED_LENGTH if axis else 1
                for axis, size in enumerate(shape)
            )
            if None in shape[1:]:
                notes.append(
                    f"Input '{name}' has a dynamic length. Figures assume {ASSUMED_LENGTH}; "
                    "give an input shape to change that."
                )
    return examples, notes


def _from_given(name: str, declared: Shape | None, given: tuple[int, ...]) -> tuple[int, ...]:
    if not fits(declared, given) or any(size < 1 for size in given):
        raise StagecutError(
            "shape_mismatch",
            f"Input '{name}' has the shape {show_shape(declared)}, which {show_shape(given)} does "
            "not fit. Give a positive size for every dimension, the batch first.",
        )
    dynamic_batch = given and (declared is None or declared[0] is None)
    return (1, *given[1:]) if dynamic_batch else given
