"""Layers that Keras itself has quantised."""

from typing import Any

import keras


def quantized_layers(layer: Any) -> list[Any]:
    inner = layer._flatten_layers() if isinstance(layer, keras.layers.Layer) else []
    # A layer that only holds others may have a quantised policy too.
    return [x for x in inner if x.quantization_mode and hasattr(x, "variable_serialization_spec")]


def arithmetic(layer: Any) -> str:
    """What a quantised layer asks of a runtime, in the words of `Runtime.missing_arithmetic`."""
    if layer.quantization_mode == "float8":
        return "float8 rounding"
    if isinstance(layer, keras.layers.Embedding) and layer.quantization_mode == "int4":
        return "int4 lookups"
    if getattr(layer, "inputs_quantizer", None) is not None:
        return "integer products"
    return "quantised weights"
