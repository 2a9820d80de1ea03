"""Arguments and results nested in lists, tuples and dicts."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        mapped = [map_leaves(function, item) for item in value]
        return mapped if isinstance(value, list) else tuple(mapped)
    return function(value)


def leaves(value: Any) -> list[Any]:
    """In Keras' order, which sorts a dict by key."""
    return [leaf for _, leaf in keyed_leaves(value)]


def keyed_leaves(value: Any, key: str | None = None) -> list[tuple[str | None, Any]]:
    """Each leaf with the key that it stands under, if it stands directly in a dict."""
    if isinstance(value, dict):
        return [pair for name in sorted(value) for pair in keyed_leaves(value[name], name)]
    if isinstance(value, list | tuple):
        return [pair for item in value for pair in keyed_leaves(item)]
    return [(key, value)]
