"""The arguments of one layer call, as Keras 2 and Keras 3 each record them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from partitioner.formats.keras import Config
from partitioner.graph.graph import Shape

_CONSTANT = "_CONSTANT_VALUE"
_OP_LAYERS = ("TFOpLambda", "SlicingOpLambda")


@dataclass(frozen=True)
class History:
    """Output `index` of call number `call` of a layer, within one model."""

    layer: str
    call: int
    index: int | None
    shape: Shape | None = field(default=None, compare=False)
    dtype: str | None = field(default=None, compare=False)


def parse_call(node: Any, class_name: str) -> tuple[list[Any], Config]:
    if isinstance(node, dict) and "args" in node and "kwargs" in node:
        return list(_modern(node["args"])), dict(_modern(node["kwargs"]))
    kwargs: Config = {}

    def first_argument(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: first_argument(value) for key, value in item.items()}
        if not isinstance(item[0], str):
            return [first_argument(value) for value in item]
        if len(item) > 3:
            kwargs.update(parse_references(item[3]))
        return item[2] if item[0] == _CONSTANT else History(item[0], int(item[1]), int(item[2]))

    first = first_argument(node)
    if isinstance(first, list) and len(first) == 1 and class_name not in _OP_LAYERS:
        first = first[0]
    return [first], kwargs


def parse_references(value: Any) -> Any:
    """Replace each `[layer, call, index]` with a History."""
    if isinstance(value, dict):
        if "class_name" in value:
            return _modern(value)
        return {key: parse_references(item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    if len(value) in (3, 4) and [type(item) for item in value[:3]] == [str, int, int]:
        return History(*value[:3])
    return type(value)(parse_references(item) for item in value)


def _modern(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_modern(item) for item in value)
    if not isinstance(value, dict):
        return value
    kind, config = value.get("class_name"), value.get("config", {})
    if kind == "__keras_tensor__":
        layer, call, index = config["keras_history"]
        return History(layer, int(call), int(index), tuple(config["shape"]), config["dtype"])
    if kind in ("__tensor__", "__numpy__"):
        return np.array(config["value"], dtype=config["dtype"])
    if kind == "__slice__":
        return slice(*(_modern(config[part]) for part in ("start", "stop", "step")))
    if kind == "__ellipsis__":
        return Ellipsis
    return {key: _modern(item) for key, item in value.items()}
