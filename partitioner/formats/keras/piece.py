"""Some steps of a program, as an ordinary Keras model."""

import math
import shutil
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from partitioner.formats.base import TensorFlowPiece
from partitioner.formats.keras.program import Step, replay
from partitioner.formats.keras.shortcuts import keras_shortcuts
from partitioner.graph.graph import Tensor, dtype_bytes
from partitioner.graph.naming import NamePool, keras_name
from partitioner.graph.order import ancestors_first


@dataclass(frozen=True)
class KerasPiece(TensorFlowPiece):
    model: Any
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    steps: Sequence[Step]
    runs_frugally: bool = False

    @property
    def weight_bytes(self) -> int:
        return sum(math.prod(w.shape) * dtype_bytes(w.dtype) for w in self.model.weights)

    @keras_shortcuts()
    def save(self, stem: Path) -> Path:
        path = stem.with_suffix(".keras")
        # Left to zip the file itself, Keras first gathers all the weights in memory.
        folder = stem.with_suffix(".unzipped").absolute()
        shutil.rmtree(folder, ignore_errors=True)  # of a killed child. It must not join the bundle
        try:
            keras.saving.save_model(self.model, folder, zipped=False)
            with zipfile.ZipFile(path, "w") as archive:
                for file in filter(Path.is_file, sorted(folder.rglob("*"))):
                    archive.write(file, file.relative_to(folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return path

    def __call__(self, *inputs: Any) -> list[Any]:
        results = self.model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)
        return list(keras.tree.flatten(results))

    @contextmanager
    def computing_in(self, precision: str) -> Iterator[None]:
        """Layers may be shared with other stages, so their policies are put back afterwards."""
        changed = []
        layers = [] if precision == "float32" else self.model.layers
        for layer in layers:
            if not isinstance(layer, keras.layers.InputLayer) and not _gives_probabilities(layer):
                changed += [x for x in layer._flatten_layers() if x.dtype_policy.name == "float32"]
        for layer in changed:
            layer.dtype_policy = f"mixed_{precision}"
        try:
            yield
        finally:
            for layer in changed:
                layer.dtype_policy = "float32"


def _gives_probabilities(layer: Any) -> bool:
    """These stay in float32, as a loss takes their logarithm."""
    activation = getattr(getattr(layer, "activation", None), "__name__", "")
    return activation in ("softmax", "sigmoid") or isinstance(layer, keras.layers.Softmax)


def build_model(
    name: str,
    steps: Iterable[Step],
    inputs: Mapping[str, Tensor | keras.KerasTensor],
    outputs: Sequence[str],
) -> Any:
    steps = list(steps)
    names = NamePool()
    named = {}
    for step in steps:
        layer = step.behaviour.layer if step.behaviour else None
        if layer is not None and id(layer) not in named:
            named[id(layer)] = names.take(layer.name)
    symbols = {
        tensor: keras.Input(
            batch_shape=spec.shape, dtype=spec.dtype, name=names.take(keras_name(tensor))
        )
        for tensor, spec in inputs.items()
    }
    values = replay(steps, dict(symbols))
    results = [values[tensor] for tensor in outputs]
    _name_helpers(results, set(named), names)
    sources = list(symbols.values())
    return keras.Model(
        sources if len(sources) > 1 else sources[0],
        results if len(results) > 1 else results[0],
        name=keras_name(name),
    )


def _name_helpers(results: list[Any], named: set[int], names: NamePool) -> None:
    """Ops made on the way get automatic names such as `add_1`, which a layer may already have."""

    def origin(tensor: Any) -> Any:
        history = tensor._keras_history
        return history.operation._inbound_nodes[history.node_index]

    for node in ancestors_first(map(origin, results), lambda n: map(origin, n.input_tensors)):
        if not node.is_input and id(node.operation) not in named:
            named.add(id(node.operation))
            node.operation.name = names.take(node.operation.name)
