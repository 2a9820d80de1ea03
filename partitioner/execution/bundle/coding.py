"""Decides from samples which tensors bear the coding that their split asks for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from partitioner.execution.bundle.manifest import StageEntry
from partitioner.graph.graph import Graph
from partitioner.plan.sending import Blocking, Coding, blocking, why_exact
from partitioner.plan.wiring import WiredStage
from partitioner.runtime.packets import INT8_RANGE
from partitioner.runtime.transfer import FLOAT16_RANGE, in_float16, in_int8, received

# Each value past int8's range takes eight bytes. With more of them, float16 would be smaller.
_MOST_OUTLIERS = 1 / 8
# Rounding a block moves values by at most 0.037 of their size. More of their spread means that
# they lie close to a large mean, or below the least that the type holds.
_MOST_NOISE = 0.05


def add_codings(
    entry: StageEntry, graph: Graph, stage: WiredStage, samples: Callable[[str], Iterable[Any]]
) -> None:
    """`samples` gives the unsplit model's values of a tensor."""
    if (coding := stage.transfer) is None:
        return
    entry["int8"], entry["exact"] = {}, {}
    for key in stage.outputs:
        tensor = graph.tensors[key]
        if tensor.dtype != "float32" or key in graph.output_tensors:
            continue
        own = blocking(graph, tensor) if coding == "int8" else None
        found = (_why_unfit(values, coding, own) for values in samples(key))
        if reason := why_exact(graph, key, coding) or next(filter(None, found), None):
            entry["exact"][key] = reason
        elif own:
            entry["int8"][key] = own
        else:
            entry["halved"].append(key)


def _why_unfit(values: Any, coding: Coding, own: Blocking | None) -> str | None:
    values = np.asarray(values, "float32")
    sizes = np.abs(values[np.isfinite(values)])
    if not sizes.size:
        return None
    if own is None and sizes.max() > FLOAT16_RANGE:
        return f"it reaches {sizes.max():.3g}, and float16 ends at {FLOAT16_RANGE:,.0f}"
    fits = np.abs(values) < (INT8_RANGE if own else np.inf)
    if own and 1 - fits.mean() > _MOST_OUTLIERS:
        return f"{1 - fits.mean():.0%} of its values lie past {INT8_RANGE:,.0f}, as a mask's do"
    arrived = received(in_int8(values, **own) if own else in_float16(values), "float32")
    kept = values[fits].astype("float64")
    noise = np.sqrt(np.mean((arrived[fits] - kept) ** 2))
    if noise and (kept == np.rint(kept)).all():
        return f"it holds whole numbers, which {coding} would change"
    if noise > _MOST_NOISE * (spread := kept.std() or np.abs(kept).max()):
        return f"{coding} would change it by {noise / spread:.0%} of its spread"
    return None


def as_written(stages: Sequence[WiredStage], entries: Sequence[StageEntry]) -> list[WiredStage]:
    """The stages without the codings that their samples have ruled out."""
    return [
        replace(s, codings={k: c for k, c in s.codings.items() if k not in entry.get("exact", ())})
        for s, entry in zip(stages, entries, strict=False)
    ]
