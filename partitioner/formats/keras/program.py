"""A Keras model as a list of steps over named tensors, with every mask made explicit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import tensorflow as tf

from partitioner.formats.keras import Config
from partitioner.formats.keras.layers import Behaviour
from partitioner.formats.keras.masks import mask_of, with_mask
from partitioner.formats.keras.nesting import leaves, map_leaves
from partitioner.graph.graph import Blocker, Marker, Port

# Symbolic or real tensors, by id.
Values = dict[str, keras.KerasTensor | tf.Tensor]


@dataclass(frozen=True)
class Slot:
    """An argument that is a tensor, and the mask that this reader must see on it."""

    tensor: str
    mask: str | None = None


@dataclass
class Step:
    """Without a behaviour, a step is a model input or a blocked layer."""

    id: str
    op: str
    group: str
    behaviour: Behaviour | None
    args: list[Any] = field(default_factory=list)
    kwargs: Config = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    new_masks: dict[str, str] = field(default_factory=dict)

    @property
    def slots(self) -> list[Slot]:
        return [leaf for leaf in leaves([self.args, self.kwargs]) if isinstance(leaf, Slot)]

    @property
    def reads(self) -> tuple[str, ...]:
        named = (name for slot in self.slots for name in (slot.tensor, slot.mask) if name)
        return tuple(dict.fromkeys(named))


@dataclass
class Program:
    steps: dict[str, Step] = field(default_factory=dict)
    symbols: Values = field(default_factory=dict)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    # The mask that each tensor is left with.
    masks: dict[str, str] = field(default_factory=dict)
    markers: list[Marker] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)


def apply_step(step: Step, values: Values) -> Any:
    """Call a step on symbolic or real tensors, whatever masks they happen to carry."""
    behaviour = step.behaviour
    assert behaviour is not None
    views: dict[Slot, Any] = {}

    def view(leaf: Any) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        if leaf not in views:
            tensor, mask = values[leaf.tensor], values[leaf.mask] if leaf.mask else None
            may_erase = mask is not None and (behaviour.erases_masks or behaviour.is_custom)
            needs_copy = behaviour.sees_masks and (may_erase or mask_of(tensor) is not mask)
            views[leaf] = with_mask(tensor, mask) if needs_copy else tensor
        return views[leaf]

    return behaviour.apply(*map_leaves(view, step.args), **map_leaves(view, step.kwargs))


def for_inference(step: Step) -> Step:
    """Called on its own, a layer such as RandomFlip takes itself to be training."""
    is_layer = step.behaviour is not None and isinstance(step.behaviour.layer, keras.layers.Layer)
    if not is_layer or step.kwargs.get("training") is not None:
        return step
    return replace(step, kwargs={**step.kwargs, "training": False})


def run_step(step: Step, values: Values) -> None:
    values.update(zip(step.outputs, keras.tree.flatten(apply_step(step, values)), strict=True))
    for tensor, mask in step.new_masks.items():
        values[mask] = mask_of(values[tensor])


def replay(steps: Iterable[Step], values: Values) -> Values:
    for step in steps:
        if step.behaviour is not None:
            run_step(step, values)
    return values
