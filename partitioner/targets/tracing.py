"""A piece as a TensorFlow function, which is what the converters take."""

from typing import Any

import tensorflow as tf

from partitioner.formats.base import TensorFlowPiece


def port_names(piece: TensorFlowPiece) -> dict[str, list[str]]:
    return {
        "inputs": [f"input_{index}" for index in range(len(piece.inputs))],
        "outputs": [f"output_{index}" for index in range(len(piece.outputs))],
    }


def as_function(piece: TensorFlowPiece, batch: int | None = None) -> Any:
    """Dynamic dimensions stay dynamic, except for a batch that is given."""
    specs = []
    for name, tensor in zip(port_names(piece)["inputs"], piece.inputs, strict=True):
        shape = tensor.shape
        if shape and shape[0] is None:
            shape = (batch, *shape[1:])
        specs.append(tf.TensorSpec(shape, tensor.dtype, name=name))
    return tf.function(lambda *inputs: piece(*inputs), input_signature=specs, autograph=False)
