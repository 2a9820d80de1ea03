"""A model's outputs for a request, and the classes that they name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Feeds
from .feeding import Request

DEFAULT_TOP = 5
_VALUES_SHOWN = 8
# For each sample, its best classes as (label, score).
Ranking = list[list[tuple[str, float]]]


def answer(
    request: Request, run: Callable[[Feeds], Feeds], ports: Sequence[Mapping[str, Any]] = ()
) -> Feeds:
    """The outputs of all its batches, joined. Their `ports` tell which axis the batch may be."""
    parts: dict[str, list[Any]] = {}
    sizes, count = [], 0
    for feeds, size, counted in request.batches():
        sizes.append(size)
        count += counted
        for name, value in run(feeds).items():
            # A copy, since an engine may use its buffers again.
            parts.setdefault(name, []).append(np.array(value))
    if sizes == [count]:
        return {name: values[0] for name, values in parts.items()}
    shapes = {port["name"]: port["shape"] for port in ports}
    return {
        name: _joined(name, values, sizes, shapes.get(name), count)
        for name, values in parts.items()
    }


def _joined(name: str, values: list[Any], sizes: list[int], declared: Any, count: int) -> Any:
    """Along the axis that is as long as each batch, and that the model leaves open if any is."""
    first = values[0]
    axes = [
        axis
        for axis in range(first.ndim)
        if all(
            value.shape[axis : axis + 1] == (size,)
            for value, size in zip(values, sizes, strict=True)
        )
    ]
    is_declared = declared is not None and len(declared) == first.ndim
    axes.sort(key=lambda axis: is_declared and declared[axis] is not None)
    try:
        if axes:
            return np.concatenate(values, axes[0]).take(np.arange(count), axes[0])
        if set(sizes) == {1}:
            return np.stack(values)
    except ValueError:
        pass  # its other sizes depend on the samples
    raise ValueError(
        f"The output '{name}' has no part of one shape for each sample. Give just "
        f"{sizes[0]} at a time, or give arrays in an .npz file."
    )


def class_scores(port: Mapping[str, Any], output: Any, count: int) -> Any:
    """A row of probabilities for each of `count` samples, or None if it gives no such thing."""
    is_flat = output.ndim and len(output) == count and sum(n > 1 for n in output.shape[1:]) <= 1
    if not is_flat or not output.size or output.dtype.kind in "SUOc":
        return None
    if output.dtype.kind in "iu" and "quantisation" not in port and output.size == count:
        return None  # it is a class already, or a count
    scale, zero_point = port.get("quantisation", (1, 0))
    scores = (output.reshape(count, -1).astype("float64") - zero_point) * scale
    is_single = scores.shape[1] == 1
    if port.get("scores") == "probabilities":
        return np.hstack([1 - scores, scores]) if is_single else scores
    logits = np.hstack([np.zeros_like(scores), scores]) if is_single else scores
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def rank_classes(port: Mapping[str, Any], output: Any, request: Request, top: int) -> Ranking:
    """Empty unless it is a classifier. Classes without names go by number, but not for arrays."""
    is_classifier = "classes" in port or ("scores" in port and not request.are_arrays)
    scores = class_scores(port, output, len(request.names)) if is_classifier else None
    if scores is None:
        return []
    names = port.get("classes") or [str(number) for number in range(scores.shape[1])]
    if len(names) != scores.shape[1]:
        return []
    best = np.argsort(-scores, axis=1, kind="stable")[:, :top]
    return [
        [(names[number], float(row[number])) for number in numbers]
        for row, numbers in zip(scores, best, strict=True)
    ]


def accuracy(port: Mapping[str, Any], ranking: Ranking, labels: Sequence[str]) -> float | None:
    """None unless each sample is labelled with one of the model's classes."""
    classes = port.get("classes", ())
    known = {name.casefold(): name for name in classes} | {name: name for name in classes}
    wanted = [known.get(label) or known.get(label.casefold()) for label in labels]
    if not ranking or not wanted or None in wanted:
        return None
    right = (best[0][0] == label for best, label in zip(ranking, wanted, strict=True))
    return sum(right) / len(wanted)


def describe_outputs(outputs: Feeds) -> list[Any]:
    return [
        {
            "name": name,
            "shape": list(array.shape),
            "dtype": array.dtype.name,
            "first_values": list(map(_shown, array.ravel()[:_VALUES_SHOWN])),
        }
        for name, array in outputs.items()
    ]


def _shown(value: Any) -> float | str:
    """JSON has no bytes, complex numbers or NaN."""
    if isinstance(value, bytes | str):
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return float(value) if value.dtype.kind in "biuf" and np.isfinite(value) else str(value)


def ranking_lines(names: Sequence[str], ranking: Ranking, right: float | None) -> Iterator[str]:
    for name, best in zip(names, ranking, strict=True):
        yield f"{name}: " + ", ".join(f"{label} {score:.1%}" for label, score in best)
    if right is not None and len(names) > 1:
        yield f"Accuracy: {right:.1%} of {len(names):,} samples, by their labels."


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
