"""Writes the best decoder that answers as transformers does."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory
from partitioner.formats.checkpoints.decoders import building, comparing, reach, tidying
from partitioner.formats.pytorch import exporting
from partitioner.graph.caching import FUSED_ATTENTION
from partitioner.progress import Progress

_NO_CACHES = "It cannot generate, as it has no caches: each run takes all the tokens so far."
_UNFUSED = "Its attention is not fused, so each new token copies the caches. Long texts are slow."


@dataclass(frozen=True)
class Written:
    difference: float
    context: int | None


def write(model: Any, path: Path, notes: list[str], progress: Progress) -> Written | None:
    """None, and a note on why, if it cannot be built with caches."""
    if not building.has_graph(model.config):
        notes.append(f"{_NO_CACHES} Stagecut builds none for a '{model.config.model_type}'.")
        return None
    stated, data, cause = reach.stated_context(model.config), f"{path.name}.data", ""
    for is_fused, limits in _attempts(model.config):
        context = min(stated, *limits) if stated else None
        try:
            progress.update(0, f"Converting to {path.name}, with caches")
            with torch.no_grad(), exporting.quiet():
                built = building.build(model, context, is_fused)
                tidying.tidy(built)
                ir.save(built, path, external_data=data)
            progress.update(0.6, f"Comparing {path.name} with transformers")
            difference = comparing.compare(model, path, context, progress)
        except Exception as error:
            if isinstance(error, StagecutError) or is_disk_full(error) or is_out_of_memory(error):
                raise
            cause = exporting.cause_of(error)
            for file in (path, path.with_name(data)):
                file.unlink(missing_ok=True)
            continue
        if not any(node.op_type == FUSED_ATTENTION for node in built.graph):
            notes.append(_UNFUSED)
        if context and context != stated:
            notes.append(f"Its context is {context:,} tokens, not {stated:,}, {limits[context]}.")
        return Written(difference, context)
    notes.append(f"{_NO_CACHES} The build with caches failed: {cause}.")
    return None


def _attempts(config: Any) -> Iterator[tuple[bool, dict[int, str]]]:
    """Whether attention is fused, and the limits on the context."""
    limits = reach.limits(config)
    yield True, limits
    if window := max(each or 0 for each in reach.windows(config)):
        limits = limits | {window: "since its sliding window could not be converted"}
        yield True, limits
    yield False, limits
