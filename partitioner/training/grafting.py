"""Writes a Keras model with a new head. This runs in a child process."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras

from partitioner.formats.base import Source
from partitioner.formats.keras.layers import Behaviour
from partitioner.formats.keras.piece import build_model
from partitioner.formats.keras.program import Slot, Step
from partitioner.formats.keras.reader import open_keras
from partitioner.graph.naming import NamePool
from partitioner.graph.order import ancestors_first
from partitioner.progress import Progress
from partitioner.training.fit import Fit
from partitioner.training.head import Head

_POOLS = {
    3: keras.layers.GlobalAveragePooling1D,
    4: keras.layers.GlobalAveragePooling2D,
    5: keras.layers.GlobalAveragePooling3D,
}


def write_with_head(
    progress: Progress, source: Source, head: Head, channels_first: bool, fit: Fit, out: Path
) -> tuple[list[str], dict[str, str]]:
    """Returns the names of the head's layers, and each input's new name by its tensor."""
    progress.update(0, "Adding the head")
    model = open_keras(source)
    graph, program = model.graph, model.program
    features = graph.node(head.after).outputs[0]
    names = NamePool()
    for name in (*graph.by_id, *(layer.name for layer in model.layers_by_node.values())):
        names.take(name)
    if fit.train_base:
        _unfreeze(model.layers_by_node.values())
    layers: list[Any] = []
    if pool := _POOLS.get(len(features.shape or ())):
        data_format = "channels_first" if channels_first else "channels_last"
        layers.append(pool(data_format=data_format, name=names.take("head_pool")))
    initializer = keras.initializers.GlorotUniform(fit.seed)
    dense = keras.layers.Dense(
        head.units, head.activation, kernel_initializer=initializer, name=names.take("head")
    )
    layers.append(dense)
    # Padding must stay out of an average over a sequence.
    slot = Slot(features.id, program.masks.get(features.id) if pool else None)
    kept = {*ancestors_first([head.after], lambda key: graph.parents(graph.by_id[key]))}
    steps = [step for step in program.steps.values() if step.id in kept]
    for layer in layers:
        behaviour = Behaviour(type(layer).__name__, layer, layer, sees_masks=True)
        steps.append(Step(layer.name, behaviour.op, "", behaviour, [slot], outputs=[layer.name]))
        slot = Slot(layer.name)
    inputs = {port.tensor: program.symbols[port.tensor] for port in graph.inputs}
    headed = build_model("fine_tuned", steps, inputs, [dense.name])
    headed.save(out)
    renamed = zip(inputs, headed.inputs, strict=True)
    return [layer.name for layer in layers], {tensor: symbol.name for tensor, symbol in renamed}


def _unfreeze(layers: Iterable[Any]) -> None:
    """Frozen batch statistics stay so, as new ones would undo what the base has learnt."""
    for layer in layers:
        is_adapted = any(getattr(x, "lora_enabled", False) for x in layer._flatten_layers())
        if not (
            layer.trainable or is_adapted or isinstance(layer, keras.layers.BatchNormalization)
        ):
            layer.trainable = True
