"""What stateful recurrent layers remember from call to call."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras


def stateful_layers(layer: Any) -> list[Any]:
    inner = layer._flatten_layers() if isinstance(layer, keras.layers.Layer) else []
    return [item for item in inner if isinstance(item, keras.layers.RNN) and item.stateful]


class RecurrentStates:
    """Several series of calls share the layers, and each has a state of its own."""

    def __init__(self, layers: Iterable[Any]) -> None:
        states = [rnn.states for layer in layers for rnn in stateful_layers(layer)]
        self._variables = [state for state in keras.tree.flatten(states) if state is not None]
        self._kept: dict[Hashable, list[Any]] = {}

    @contextmanager
    def of(self, series: Hashable) -> Iterator[None]:
        initial = self._values()
        self._assign(self._kept.get(series, initial))
        try:
            yield
            self._kept[series] = self._values()
        finally:
            self._assign(initial)

    def _values(self) -> list[Any]:
        return [variable.numpy() for variable in self._variables]

    def _assign(self, values: list[Any]) -> None:
        for variable, value in zip(self._variables, values, strict=True):
            variable.assign(value)
