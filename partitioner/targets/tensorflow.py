"""The TensorFlow targets: a stage stays in its own format."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.formats.keras.piece import KerasPiece
from partitioner.plan.runtimes import Runtime
from partitioner.runtime.engines.tensorflow import port_name
from partitioner.targets.exported import Exported


def export(piece: Piece, stem: Path, target: Runtime, calibration: Sequence[Any] = ()) -> Exported:
    options: dict[str, Any] = {"xla": target.compiles, "device": target.device}
    if piece.format == "tfgraph" and isinstance(piece, TensorFlowPiece):
        options["inputs"] = [port_name("input", index) for index in range(len(piece.inputs))]
        options["outputs"] = [port_name("output", index) for index in range(len(piece.outputs))]
    with _mixed_precision(piece, target.precision):
        return Exported(piece.save(stem), "tensorflow", options)


@contextmanager
def _mixed_precision(piece: Piece, precision: str) -> Iterator[None]:
    """Layers may be shared with other stages, so their policies are put back afterwards."""
    changed = []
    if precision != "float32" and isinstance(piece, KerasPiece):
        for layer in piece.model.layers:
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
