"""Keras variables that cost little until they are used. The values of large ones stay on disk."""

import math
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO, Any
from unittest import mock

import numpy as np
import tensorflow as tf
from keras.src.backend import Variable
from keras.src.backend.common import in_stateless_scope, in_symbolic_scope
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

LEAST_ELEMENTS = 2**16


class _Spill:
    """A scratch file, for values that do not lie in a file as they are."""

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def keep(self, array: Any) -> Callable[[], Any]:
        if isinstance(array, np.memmap) and array.filename and not array.flags.writeable:
            return lambda: array
        dtype, shape, start = array.dtype, array.shape, self._file.seek(0, 2)
        self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._file.flush()
        return lambda: np.memmap(self._file, dtype, "r", start, shape)


class _Unused(Variable):  # type: ignore[misc]
    """A small variable. It gets TensorFlow's, which is slow to make, when it is first used."""

    _first_value: Callable[..., Any]
    _assigned: Any = None

    @property
    def _value(self) -> Any:
        with tf.init_scope():
            value = self._assigned
            if value is None:
                value = self._first_value(self._shape, self._dtype)
            # tf.Variable would count as one that the function now being traced has made.
            made = ResourceVariable(
                value,
                shape=self._shape,
                dtype=self._dtype,
                trainable=self.trainable,
                name=self.name,
                aggregation=self._map_aggregation(self.aggregation),
                synchronization=self._map_synchronization(self.synchronization),
            )
        self.__class__, self._assigned = Variable, None
        self._initialize(made)
        return made

    def assign(self, value: Any) -> Any:
        is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
        fits = is_numbers and value.shape == self._shape and value.dtype == self._dtype
        if fits and tf.executing_eagerly() and not in_stateless_scope():
            self._assigned = np.array(value, self._dtype)
            return value
        return super().assign(value)

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> Any:
        is_as_assigned = self._assigned is not None and not in_stateless_scope()
        return np.array(self._assigned if is_as_assigned else self.numpy(), dtype)


class _OnDisk(Variable):  # type: ignore[misc]
    """It turns into an ordinary variable as soon as anything needs one."""

    _first_value: Callable[..., Any]
    _read: Callable[[], Any] | None = None
    # Set while its model is being built and loaded.
    _spill: _Spill | None = None

    @property
    def _value(self) -> Any:
        is_traced = not tf.executing_eagerly()
        if is_traced and (self._spill or in_symbolic_scope()):
            return tf.compat.v1.placeholder(self._dtype, self._shape)  # only shapes are wanted
        if self._read is None:
            return self._in_memory()._value
        if not is_traced:
            return self._stored()
        # A graph gets one constant, however often it reads the variable.
        if not (tensors := _in_graph(self)):
            tensors.append(self._stored())
        return tensors[0]

    @property
    def handle(self) -> Any:
        return self._in_memory().handle

    def assign(self, value: Any) -> Any:
        is_numbers = isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"
        if self._spill and is_numbers and value.shape == self._shape and not in_stateless_scope():
            self._read = self._spill.keep(value)
            return value
        return super().assign(value)

    def _direct_assign(self, value: Any) -> None:
        self._in_memory()._direct_assign(value)

    def _stored(self) -> Any:
        assert self._read is not None
        return self._convert_to_tensor(np.asarray(self._read()), self._dtype)

    def _in_memory(self) -> Any:
        with tf.init_scope():
            value = self._stored() if self._read else self._first_value(self._shape, self._dtype)
            self.__class__, self._read = Variable, None
            self._initialize(value)
        return self


def _in_graph(variable: Any) -> list[Any]:
    """The tensor that stands for it in the graph that is being traced, once there is one."""
    tensors: list[Any] = tf.compat.v1.get_collection_ref(f"stagecut_variable_{id(variable)}")
    return tensors


@contextmanager
def weights_on_disk() -> Iterator[None]:
    """Large variables that are made and assigned within this take no memory, then or later."""
    initialize, spill = Variable._initialize_with_initializer, _Spill()
    made: list[Any] = []

    def defer(variable: Any, initializer: Any) -> None:
        if type(variable) is not Variable:
            initialize(variable, initializer)
            return
        variable._first_value = lambda shape, dtype: initializer(shape, dtype=dtype)
        if math.prod(variable._shape) < LEAST_ELEMENTS:
            variable.__class__ = _Unused
        else:
            variable.__class__, variable._spill = _OnDisk, spill
            made.append(variable)

    try:
        with mock.patch.object(Variable, "_initialize_with_initializer", defer):
            yield
    finally:
        for variable in made:
            variable._spill = None
