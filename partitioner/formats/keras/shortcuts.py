"""Work that Keras repeats for every layer, done once or not at all. No result changes.

In a typical layer this bookkeeping takes longer than the layer's own code.
"""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from types import FunctionType, MethodType, NoneType, SimpleNamespace
from typing import Any
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras.src.layers import layer as layer_module
from keras.src.ops import operation as operation_module
from keras.src.saving import saving_lib
from keras.src.saving.serialization_lib import SerializableDict
from keras.src.utils.tracking import Tracker

_SCALARS = {NoneType, bool, int, float, str}
_NO_TENSORS = {*_SCALARS, list, tuple, dict, np.ndarray, keras.KerasTensor}
_SETTINGS = (
    *(FunctionType, inspect.Signature, keras.DTypePolicy, keras.InputSpec),
    *(keras.Initializer, keras.Regularizer, SerializableDict, Tracker),
)
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

_set_and_track = keras.Layer.__setattr__
_ask_if_tensor = tf.is_tensor


def _set_attribute(layer: Any, name: str, value: Any) -> None:
    """Three trackers search every attribute for weights and layers, which a setting cannot hold."""
    if _is_setting(value) and _is_plain_attribute(layer.__class__, name):
        object.__setattr__(layer, name, value)
    else:
        _set_and_track(layer, name, value)


def _is_setting(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_setting, value))
    return type(value) in _SCALARS or isinstance(value, _SETTINGS)


@cache
def _is_plain_attribute(kind: type, name: str) -> bool:
    return kind.__module__.startswith("keras.") and not hasattr(kind, name)


def _is_tensor(value: Any) -> bool:
    """TensorFlow says no only after a slow check against a protocol."""
    return type(value) not in _NO_TENSORS and _ask_if_tensor(value)


def signature(function: Callable[..., Any]) -> inspect.Signature:
    """As `inspect.signature`, but a method is looked at once for all layers of its class."""
    method = function if isinstance(function, MethodType) else getattr(function, "__wrapped__", 0)
    if isinstance(method, MethodType):
        return _method_signature(method.__func__)
    is_constructor = getattr(function, "__name__", "") == "__init__"
    return _constructor_signature(function) if is_constructor else inspect.signature(function)


@lru_cache(maxsize=1024)
def _method_signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(MethodType(function, object()))


_constructor_signature = lru_cache(maxsize=1024)(inspect.signature)
_inspect = SimpleNamespace(
    **vars(inspect) | {"signature": signature, "getfullargspec": cache(inspect.getfullargspec)}
)
# Keras means to keep these, but looks them up under another key, and so makes a layer each time.
_skipped_attributes = cache(saving_lib.get_attr_skipset)


@contextmanager
def keras_shortcuts() -> Iterator[None]:
    with (
        mock.patch.object(keras.Layer, "__setattr__", _set_attribute),
        mock.patch.object(tf, "is_tensor", _is_tensor),
        mock.patch.object(layer_module, "inspect", _inspect),
        mock.patch.object(operation_module, "inspect", _inspect),
        mock.patch.object(saving_lib, "get_attr_skipset", _skipped_attributes),
    ):
        yield


@contextmanager
def rare_collections() -> Iterator[None]:
    """For building, when nearly all that is made stays in use. A run leaves tensors in cycles."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
