"""Writes the stages to train. This runs in a child process, which ends before training starts."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import keras

from partitioner.errors import StagecutError
from partitioner.formats.base import Source
from partitioner.formats.keras.piece import build_model
from partitioner.formats.keras.quantization import quantized_layers
from partitioner.formats.keras.reader import KerasModel, open_keras
from partitioner.formats.keras.vetting import builtin_layer
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.targets.tensorflow import export
from partitioner.training import lora
from partitioner.wording import name_some


class Written(TypedDict):
    """Each stage has the fields of `StageFacts`. `digest` is that of the weights."""

    stages: list[tuple[str, list[str], dict[str, float]]]
    differentiable: list[str]
    masks: dict[str, str]
    digest: str
    repeatable: list[bool]


def named_weights(layers: Iterable[Any]) -> dict[str, keras.Variable]:
    """Layer names are unique in the whole model, so these names hold across stages."""
    return {f"{layer.name}/{n}": w for layer in layers for n, w in enumerate(layer.weights)}


def write_stages(
    progress: Progress,
    source: Source,
    stages: Sequence[WiredStage],
    frozen: Sequence[str],
    outputs: Sequence[str],
    folder: Path,
) -> Written:
    progress.update(0, "Opening the model")
    model = open_keras(source)
    layers = model.layers_by_node
    for node_id in frozen:
        if node_id in layers:
            layers[node_id].trainable = False
    _refuse_float8(layers)
    differentiable: set[str] = set()
    for node in model.graph.operations:
        trains = node.id in layers and layers[node.id].trainable_weights
        if trains or differentiable.intersection(node.reads):
            differentiable.update(t.id for t in node.outputs if "float" in t.dtype)
    if not differentiable.intersection(outputs):
        raise StagecutError(
            "nothing_to_train", "No trainable weight affects the loss. Freeze fewer layers."
        )
    digest = hashlib.sha256()
    for weight in named_weights(layers.values()).values():
        digest.update(weight.numpy().tobytes())
    lora.restart_factors(layers.values())
    written = []
    for stage in stages:
        progress.update(0.3 + 0.7 * stage.index / len(stages), f"Writing stage {stage.index + 1}")
        calls = Counter(layers[node] for node in stage.nodes if node in layers)
        piece = model.cut(stage)
        piece = replace(piece, model=lora.unmerged(piece.model))
        exported = export(piece, folder / f"stage_{stage.index + 1}", runtimes.get(stage.runtime))
        trainable = [name for name, weight in named_weights(calls).items() if weight.trainable]
        written.append((str(exported.path), trainable, _decays(calls)))
    masks = _write_mask_models(model, outputs, folder)
    return Written(
        stages=written,
        differentiable=sorted(differentiable),
        masks=masks,
        digest=digest.hexdigest(),
        repeatable=[all(_is_repeatable(model, node) for node in stage.nodes) for stage in stages],
    )


def _is_repeatable(model: KerasModel, node_id: str) -> bool:
    """Whether, frozen, its result depends on one sample alone. Custom code may do anything."""
    shapes = (tensor.shape for tensor in model.graph.by_id[node_id].outputs)
    if not all(shape and shape[0] is None for shape in shapes):
        return False
    node, layer = model.graph.by_id[node_id], model.layers_by_node.get(node_id)
    if layer is None:
        return not node.attrs.get("random") and 0 not in keras.tree.flatten(node.attrs.get("axis"))
    return all(
        inner.activity_regularizer is None
        and builtin_layer(type(inner).__name__) is type(inner)
        and not isinstance(inner, keras.layers.Lambda | keras.layers.SpectralNormalization)
        and not _draws_in_training(inner)
        for inner in layer._flatten_layers()
    )


def _draws_in_training(layer: Any) -> bool:
    if hasattr(layer, "recurrent_dropout"):  # a cell has a generator whether or not it drops
        return bool(layer.dropout or layer.recurrent_dropout)
    return bool(layer._seed_generators)


def _decays(calls: Counter[Any]) -> dict[str, float]:
    name_of = {id(weight): name for name, weight in named_weights(calls).items()}
    return {
        name_of[id(statistic)]: inner.momentum**count
        for layer, count in calls.items()
        for inner in layer._flatten_layers()
        if isinstance(inner, keras.layers.BatchNormalization) and inner.trainable
        for statistic in (inner.moving_mean, inner.moving_variance)
    }


def _refuse_float8(layers: dict[str, keras.Layer]) -> None:
    nodes = [
        node_id
        for node_id, layer in layers.items()
        if any(x.quantization_mode == "float8" and x.trainable for x in quantized_layers(layer))
    ]
    if nodes:
        raise StagecutError(
            "unsupported_on_target",
            f"{name_some(nodes)} cannot be trained in float8: Keras passes such a layer's new "
            "scales in place of gradients, and a pipeline adds gradients up over micro-batches "
            "and replicas. Freeze those layers, or train the model before quantize('float8').",
            {"nodes": nodes},
        )


def _write_mask_models(model: KerasModel, outputs: Sequence[str], folder: Path) -> dict[str, str]:
    """Keras averages a masked loss over the valid positions of the whole batch.

    The first backward pass starts before the last micro-batch is seen, so the stage with the loss
    counts them beforehand, with a small model from the inputs to the mask.
    """
    program, paths = model.program, {}
    inputs = {port.tensor: program.symbols[port.tensor] for port in program.inputs}
    for number, tensor in enumerate(outputs):
        if mask := program.masks.get(tensor):
            paths[tensor] = str(folder / f"mask_{number}.keras")
            mask_model = build_model("mask", program.steps.values(), inputs, [mask])
            lora.unmerged(mask_model).save(paths[tensor])
    return paths
