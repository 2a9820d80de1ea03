"""A model's outputs for a request, and the classes that they name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .arrays import Feeds
from .feeding import Request

DEFAULT_TOP = 5
# For each sample, its best classes as (label, score).
Ranking = list[list[tuple[str, float]]]


def answer(request: Request, run: Callable[[Feeds], Feeds]) -> Feeds:
    """The outputs of all its batches, joined."""
    parts: dict[str, list[Any]] = {}
    for feeds, counted in request.batches():
        for name, value in run(feeds).items():
            # A copy, since an engine may use its buffers again.
            parts.setdefault(name, []).append(np.array(value[:counted] if value.ndim else value))
    return {name: _joined(name, values) for name, values in parts.items()}


def _joined(name: str, values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    if len({value.shape[1:] for value in values}) > 1:
        raise ValueError(f"The shape of '{name}' differs between samples. Give one at a time.")
    return np.concatenate(values) if values[0].ndim else np.stack(values)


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
    is_classifier = "classes" in port or ("scores" in port and request.batch_size is not None)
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
    known = {name.casefold() for name in port.get("classes", ())}
    wanted = [label.casefold() for label in labels]
    if not ranking or not wanted or not known.issuperset(wanted):
        return None
    right = (best[0][0].casefold() == label for best, label in zip(ranking, wanted, strict=True))
    return sum(right) / len(wanted)


def ranking_lines(names: Sequence[str], ranking: Ranking, right: float | None) -> Iterator[str]:
    for name, best in zip(names, ranking, strict=True):
        yield f"{name}: " + ", ".join(f"{label} {score:.1%}" for label, score in best)
    if right is not None and len(names) > 1:
        yield f"Accuracy: {right:.1%} of {len(names):,} samples, by their labels."


def printable(text: str) -> str:
    """Names come from files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
