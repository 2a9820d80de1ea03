"""Layers with LoRA, whose kernel is frozen and learns through two factors, A and B.

Keras merges the factors into the kernel when it saves, and sets both to zero when it loads. The
gradient of each is a product with the other, so neither would ever move.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import keras
from keras.src.models import Functional


def restart_factors(layers: Iterable[Any]) -> None:
    """Draw A as `enable_lora` does. B stays zero, so the model computes what it did."""
    for seed, layer in enumerate(_with_lora(layers)):
        weight = "embeddings" if isinstance(layer, keras.layers.Embedding) else "kernel"
        a, b = (getattr(layer, f"lora_{weight}_{factor}") for factor in "ab")
        if not a.numpy().any() and not b.numpy().any():
            a.assign(keras.initializers.HeUniform(seed)(a.shape, a.dtype))


def unmerged(model: Any) -> Any:
    """The model in a form whose file keeps kernels and factors apart."""
    if not _with_lora([model]):
        return model
    return UnmergedModel(model.input, model.output, name=model.name)


@keras.saving.register_keras_serializable("partitioner")
class UnmergedModel(Functional):  # type: ignore[misc]
    """Its layers save and load their variables as they are. Only training reads such a file."""

    def __init__(self, inputs: Any, outputs: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(inputs, outputs, name, **kwargs)
        for layer in _with_lora([self]):
            layer.save_own_variables = partial(_save, layer)
            layer.load_own_variables = partial(_load, layer)


def _save(layer: Any, store: Any) -> None:
    for number, weight in enumerate(layer.weights):
        store[str(number)] = weight


def _load(layer: Any, store: Any) -> None:
    for number, weight in enumerate(layer.weights):
        weight.assign(store[str(number)])


def _with_lora(layers: Iterable[Any]) -> list[Any]:
    inner = dict.fromkeys(item for layer in layers for item in layer._flatten_layers())
    return [layer for layer in inner if getattr(layer, "lora_enabled", False)]
