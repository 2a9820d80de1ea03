"""Keras masks as explicit tensors, using nothing but built-in layers."""

from typing import Any

import keras


def mask_of(tensor: Any) -> Any:
    return getattr(tensor, "_keras_mask", None)


def with_mask(tensor: Any, mask: Any) -> Any:
    """A copy of `tensor` that carries `mask`, or no mask. The original is left as it is."""
    copy = keras.ops.copy(tensor)
    if mask is None:
        return copy
    if isinstance(copy, keras.KerasTensor):
        # A model called with `mask=` attaches it to its input, so an identity model does the job.
        inner = keras.Input(batch_shape=copy.shape, dtype=copy.dtype)
        identity = keras.layers.Identity(autocast=False, dtype=copy.dtype)
        copy = keras.Model(inner, identity(inner))(copy, mask=mask)
    copy._keras_mask = mask
    return copy
