"""A Keras stage's forward and backward pass, as one call to time."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf


def both_passes(
    path: Path, arrays: list[Any], returns_gradients: bool, xla: bool
) -> Callable[[], Any]:
    model = keras.saving.load_model(path, compile=False)

    def passes(inputs: list[Any]) -> Any:
        watched = [x for x in inputs if x.dtype.is_floating and returns_gradients]
        with tf.GradientTape() as tape:
            tape.watch(watched)
            outputs = keras.tree.flatten(
                model(inputs if len(inputs) > 1 else inputs[0], training=True)
            )
        sources = [*watched, *(weight.value for weight in model.trainable_weights)]
        floats = [y for y in outputs if y.dtype.is_floating]
        return tape.gradient(floats, sources, floats) if sources and floats else outputs

    function = tf.function(passes, jit_compile=xla, autograph=False)
    call = partial(function, [tf.convert_to_tensor(array) for array in arrays])
    call()
    return call
