"""Tensors as they travel from one stage to another."""

from collections.abc import Iterable, Mapping
from typing import Any

from .arrays import Feeds, as_dtype


def handed_on(
    stage: Mapping[str, Any], tensors: Mapping[str, Any], outputs: Iterable[tuple[str, Any]]
) -> Feeds:
    """A stage that computes in 16 bits hands on the model's own type, unless the plan halves it."""
    return {
        key: as_dtype(value, "float16" if key in stage.get("halved", ()) else tensors[key]["dtype"])
        for key, value in outputs
    }


def for_wire(manifest: Mapping[str, Any], values: Feeds) -> Feeds:
    """What stages have handed on, as it crosses a link. Nothing more is lost here."""
    return values


def received(value: Any, dtype: str) -> Any:
    """A tensor in the model's own type, however it has travelled."""
    return as_dtype(value, dtype)
