"""The part of the input that each node's outputs can see.

Along an axis, output `i` sees `size` inputs from `i * stride - padding` on.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

from partitioner.graph.naming import plain_op
from partitioner.graph.stored import ReceptiveField
from partitioner.graph.windows import SLIDING, TO_CHANNELS_FIRST, Window, Windows, windows_of

if TYPE_CHECKING:
    from partitioner.graph.graph import Graph, Node

_SEE_NO_VALUES = ("shape", "shapen", "size", "rank", "assert", "noop", "zeroslike", "oneslike")
_SUMMARISE = ("global", "mean", "reducemean", "flatten")
_NORMALISE_OVER_POSITIONS = ("groupnormalization", "instancenormalization")


class _Sees(Enum):
    NOTHING = auto()
    EVERYTHING = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class _Field:
    """`spread` is the dilation that TensorFlow's SpaceToBatch lends to what follows it."""

    axes: Windows = (Window(), Window())
    channels_first: bool = False
    spread: tuple[int, ...] = (1, 1)
    whole_input: bool = False
    conflict: str | None = None

    def to_dict(self) -> ReceptiveField:
        return {
            "size": [axis.size for axis in self.axes],
            "stride": [axis.stride for axis in self.axes],
            "padding": [axis.padding for axis in self.axes],
            "whole_input": self.whole_input,
            "conflict": self.conflict,
        }


class ReceptiveFields:
    """Those of a graph's nodes. A graph without a sliding window has none."""

    def __init__(self, graph: "Graph") -> None:
        has_windows = any(node.op in SLIDING for node in graph.nodes)
        self._by_node = _trace(graph) if has_windows else {}

    def of_node(self, node_id: str) -> ReceptiveField | None:
        field = self._by_node.get(node_id)
        return field.to_dict() if isinstance(field, _Field) else None

    def covering(self, node_ids: Iterable[str]) -> ReceptiveField | None:
        """The largest of these nodes' fields. There is none if any of them is unknown."""
        seen = [self._by_node.get(key, _Sees.UNKNOWN) for key in node_ids]
        local = [field for field in seen if isinstance(field, _Field)]
        if not local or _Sees.UNKNOWN in seen:
            return None
        # Tensors that only travel together need not line up.
        return replace(_join(local, _Sees.EVERYTHING in seen), conflict=None).to_dict()


def _trace(graph: "Graph") -> dict[str, _Field | _Sees]:
    fields: dict[str, _Field | _Sees] = {}
    first = graph.traits.channels_first or any(node.channels_first for node in graph.nodes)
    for node in graph.nodes:
        if node.is_input:
            shape = node.outputs[0].shape
            spatial = shape is None or len(shape) in (3, 4)
            fields[node.id] = _Field(channels_first=first) if spatial else _Sees.NOTHING
        else:
            fields[node.id] = _step(graph, node, fields)
    return fields


def _step(graph: "Graph", node: "Node", fields: dict[str, _Field | _Sees]) -> _Field | _Sees:
    name = plain_op(node.op)
    read = [graph.tensors[key] for key in node.reads if graph.tensors[key].kind == "value"]
    seen = [(tensor, fields[graph.producers[tensor.id].id]) for tensor in read]
    local = [(tensor, field) for tensor, field in seen if isinstance(field, _Field)]
    others = {field for _, field in seen if isinstance(field, _Sees)}
    if name in _SEE_NO_VALUES:
        return _Sees.NOTHING
    if _Sees.UNKNOWN in others:
        return _Sees.UNKNOWN
    if not local:
        return _Sees.EVERYTHING if _Sees.EVERYTHING in others else _Sees.NOTHING
    if name.startswith(_SUMMARISE):
        sizes = (node.outputs[0].example or ())[1:]
        one_position = name.startswith("global") or sum(size > 1 for size in sizes) <= 1
        return _Sees.EVERYTHING if one_position else _Sees.UNKNOWN
    field = _join([branch for _, branch in local], _Sees.EVERYTHING in others)
    if name in _NORMALISE_OVER_POSITIONS:
        return replace(field, whole_input=True)
    first = _layout(node, field.channels_first)
    windows = windows_of(node, local[0][0], first, field.spread)
    if windows is None:
        return _Sees.UNKNOWN
    height, width = map(_through, field.axes, windows)
    spread = tuple(node.attrs.get("block_shape", field.spread))
    return replace(field, axes=(height, width), channels_first=first, spread=spread)


def _layout(node: "Node", channels_first: bool) -> bool:
    """Whether the channels come first in this node's output."""
    if "perm" in node.attrs:
        return bool(node.attrs["perm"] == TO_CHANNELS_FIRST)
    return channels_first if node.channels_first is None else node.channels_first


def _through(field: Window, window: Window) -> Window:
    padding = None
    if field.padding is not None and window.padding is not None:
        padding = field.padding + window.padding * field.stride
    size = field.size + (window.size - 1) * field.stride
    return Window(size, field.stride * window.stride, padding)


def _join(fields: list[_Field], whole_input: bool) -> _Field:
    """The largest wins. Branches agree when their strides and centres do."""
    axes, conflict = [], None
    for axis, name in enumerate(("height", "width")):
        branches = [field.axes[axis] for field in fields]
        strides = sorted({branch.stride for branch in branches})
        centres = sorted({(b.size - 1) / 2 - b.padding for b in branches if b.padding is not None})
        if len(strides) > 1:
            conflict = f"Its branches have different strides in {name}: {_listed(strides)}."
        elif len(centres) > 1:
            conflict = f"Its branches have different centres in {name}: {_listed(centres)}."
        largest = max(branches, key=lambda branch: branch.size)
        known = all(branch.padding is not None for branch in branches)
        axes.append(largest if known else replace(largest, padding=None))
    whole_input |= any(field.whole_input for field in fields)
    return replace(fields[0], axes=(axes[0], axes[1]), whole_input=whole_input, conflict=conflict)


def _listed(values: Iterable[float]) -> str:
    return " and ".join(f"{value:g}" for value in values)
