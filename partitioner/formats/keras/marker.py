"""The layer with which a model's author marks a split."""

from typing import Any

import keras


@keras.saving.register_keras_serializable(package="Stagecut")
class SplitLayer(keras.layers.Layer):  # type: ignore[misc]
    """An identity on one edge. A model's marked edges become its first plan."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(autocast=False, **{k: v for k, v in kwargs.items() if k != "autocast"})
        self.supports_masking = True

    def call(self, inputs: Any) -> Any:
        return inputs

    def compute_output_spec(self, inputs: Any) -> Any:
        return keras.tree.map_structure(lambda x: keras.KerasTensor(x.shape, x.dtype), inputs)
