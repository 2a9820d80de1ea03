"""Calls that behave as they did in Keras 2, built from Keras 3 layers and ops.

The two differ mostly in masks. Keras 2's merges ignore masks in their arithmetic and pass on the
intersection, and its recurrent layers and TimeDistributed pass their mask on.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import keras
from keras import ops

from partitioner.formats.keras import Config
from partitioner.formats.keras.blocked import untranslatable
from partitioner.formats.keras.keras2_config import Note
from partitioner.formats.keras.masks import mask_of, with_mask

Apply = Callable[..., Any]

_MERGES = ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum", "Concatenate")
_KEPT_MASKS = "kept Keras 2's handling of masks"


def as_in_keras2(layer: Any, config: Config, note: Note) -> Apply:
    name = type(layer).__name__
    if name in _MERGES:
        return lambda inputs, **_: _merge(layer, inputs, note)
    if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional):
        inner = config.get("layer", {}).get("config", config)
        return _recurrent(layer, bool(inner.get("time_major")), note)
    if name == "TimeDistributed":
        return lambda inputs, **kwargs: _pass_mask_on(layer(inputs, **kwargs), inputs, note)
    if name == "MultiHeadAttention":
        return _attention(layer, note)
    if name in ("Attention", "AdditiveAttention") and config.get("causal"):
        return lambda inputs, **kwargs: layer(inputs, **{**kwargs, "use_causal_mask": True})
    apply: Apply = layer
    return apply


def _pass_mask_on(output: Any, source: Any, note: Note) -> Any:
    if mask_of(source) is None:
        return output
    note(_KEPT_MASKS)
    return with_mask(output, mask_of(source))


def _merge(layer: Any, inputs: list[Any], note: Note) -> Any:
    masks = [mask_of(x) for x in inputs]
    if all(mask is None for mask in masks):
        return layer(inputs)
    note(_KEPT_MASKS)
    output = layer(
        [x if m is None else with_mask(x, None) for x, m in zip(inputs, masks, strict=True)]
    )
    rank = len(output.shape)
    if type(layer).__name__ == "Concatenate" and layer.axis % rank != rank - 1:
        parts = [
            ops.all(ops.ones_like(x, dtype="bool"), axis=-1) if mask is None else mask
            for x, mask in zip(inputs, masks, strict=True)
        ]
        return with_mask(output, ops.concatenate(parts, axis=layer.axis % rank))
    distinct = {id(mask): mask for mask in masks if mask is not None}
    return with_mask(output, reduce(ops.logical_and, distinct.values()))


def _recurrent(layer: Any, time_major: bool, note: Note) -> Apply:
    def swap(x: Any) -> Any:
        return ops.swapaxes(x, 0, 1) if time_major else x

    def apply(inputs: Any, constants: Any = None, **kwargs: Any) -> Any:
        if constants is not None:
            raise untranslatable("a recurrent layer with constants")
        if isinstance(inputs, list | tuple):
            inputs, *states = inputs
            kwargs["initial_state"] = states or kwargs.get("initial_state")
        if time_major:
            note("transposed around time_major, which Keras 3 has removed")
            if mask_of(inputs) is not None:
                raise untranslatable("a masked recurrent layer with time_major=True")
        if kwargs.get("mask") is None and mask_of(inputs) is not None:
            # Keras 3 would not pass it on by itself once there is an initial state.
            kwargs["mask"] = mask_of(inputs)
        outputs = keras.tree.flatten(layer(swap(inputs), **kwargs))
        if layer.return_sequences:
            for index in range(2 if getattr(layer, "merge_mode", "") is None else 1):
                outputs[index] = _pass_mask_on(swap(outputs[index]), inputs, note)
        return outputs if len(outputs) > 1 else outputs[0]

    return apply


def _attention(layer: Any, note: Note) -> Apply:
    def apply(query: Any, value: Any, key: Any = None, **kwargs: Any) -> Any:
        query_mask, explicit = mask_of(query), kwargs.get("attention_mask")
        attending = [] if query_mask is None else [query_mask]
        if explicit is not None and len(explicit.shape) == 3:
            attending.append(ops.any(ops.cast(explicit, "bool"), axis=-1))
        bare_value = with_mask(value, None) if attending else value
        result = layer(query, value, key, **kwargs)
        if not attending or len(query.shape) != 3:
            return result
        # A position that may attend to nothing gave the mean of all values in Keras 2, and gives
        # zero now. Keys that are all alike make the layer compute that mean.
        note(_KEPT_MASKS)
        keys = ops.zeros_like(value if key is None else key)
        mean = layer(query[:, :1], bare_value, keys, training=False)
        output, *scores = keras.tree.flatten(result)
        alive = ops.expand_dims(reduce(ops.logical_and, attending), -1)
        output = with_mask(ops.where(alive, output, mean), query_mask)
        return [output, *scores] if scores else output

    return apply


def locally_connected(config: Config, build: Callable[[Config], Any]) -> Callable[[Any], Any]:
    """LocallyConnected1D and 2D as patches times a kernel for each position."""
    if config.get("implementation", 1) != 1 or config.get("data_format") == "channels_first":
        raise untranslatable("a LocallyConnected layer in that implementation or data format")
    size, strides = tuple(config["kernel_size"]), tuple(config["strides"])
    kept = ("activation", "kernel_regularizer", "bias_regularizer", "activity_regularizer")
    product: list[Any] = []

    def apply(x: Any, **_: Any) -> Any:
        flat = len(size) == 1
        patches = ops.image.extract_patches(
            ops.expand_dims(x, 2) if flat else x,
            (*size, 1) if flat else size,
            (*strides, 1) if flat else strides,
        )
        rows, columns, depth = patches.shape[1:]
        if not product:
            shape = {
                "output_shape": (rows * columns, config["filters"]),
                "equation": "bpk,pkf->bpf",
            }
            bias = {"bias_axes": "pf" if config["use_bias"] else None}
            product.append(build({**{key: config.get(key) for key in kept}, **shape, **bias}))
        result = product[0](ops.reshape(patches, (-1, rows * columns, depth)))
        return result if flat else ops.reshape(result, (-1, rows, columns, config["filters"]))

    return apply
