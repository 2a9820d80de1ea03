"""Arrays that Keras 2 laid out differently."""

from typing import Any

import numpy as np

from partitioner.formats.keras.architecture import LayerSpec
from partitioner.formats.keras.keras2_config import Note

_THEANO_FLIPPED = ("Conv1D", "Conv2D", "Conv3D", "Conv2DTranspose")


def convert_weights(
    spec: LayerSpec, variables: list[Any], arrays: list[Any], backend: str, note: Note
) -> list[Any]:
    class_name = spec.config.get("layer", spec.entry)["class_name"]
    if class_name in ("CuDNNLSTM", "CuDNNGRU"):
        gates = 4 if class_name == "CuDNNLSTM" else 3
        triples = zip(arrays[::3], arrays[1::3], arrays[2::3], strict=True)
        return [array for triple in triples for array in _from_cudnn(*triple, gates)]
    if class_name.startswith("LocallyConnected") and len(arrays) == len(variables):
        return [array.reshape(v.shape) for array, v in zip(arrays, variables, strict=True)]
    if backend == "theano" and class_name in _THEANO_FLIPPED:
        note("flipped convolution kernels, which Theano applied mirrored")
        return [np.flip(arrays[0], tuple(range(arrays[0].ndim - 2))), *arrays[1:]]
    return arrays


def _from_cudnn(kernel: Any, recurrent: Any, bias: Any, gates: int) -> list[Any]:
    """cuDNN holds each gate's matrix transposed, and a bias for both products."""

    def per_gate(matrix: Any) -> Any:
        return np.hstack([gate.reshape(gate.shape[::-1]).T for gate in np.hsplit(matrix, gates)])

    biases = bias.reshape(2, -1)
    return [per_gate(kernel), per_gate(recurrent), biases.sum(axis=0) if gates == 4 else biases]
