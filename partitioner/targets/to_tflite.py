"""Converts a TensorFlow piece to a TFLite file."""

import gc
import re
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from partitioner.formats.base import TensorFlowPiece
from partitioner.formats.keras.piece import KerasPiece
from partitioner.formats.keras.variables import on_disk, stand_in
from partitioner.targets.exported import Batch, EngineOptions, Exported
from partitioner.targets.tracing import as_function, port_names
from partitioner.wording import byte_size, name_some

# A flatbuffer holds 2 GiB, and the graph needs some of that.
MAX_INLINE_BYTES = 2**31 - 2**24
_ONE_AT_A_TIME = "LiteRT needs a fixed batch for loops, so this stage runs one sample at a time."


def write(piece: TensorFlowPiece, stem: Path, precision: str, calibration: Batch) -> Exported:
    """Dynamic dimensions stay so, except the batch of a piece with loops."""
    path = stem.with_suffix(".tflite")
    try:
        path.write_bytes(_convert(piece, None, precision, calibration))
        return Exported(path, "litert", port_names(piece))
    except ConverterError as error:
        if not _is_batched(piece) or "TensorList" not in str(error):
            raise _explain(error) from None
    path, options = write_fixed(piece, stem, precision, calibration)
    return Exported(path, "litert", options, (_ONE_AT_A_TIME,))


def write_fixed(
    piece: TensorFlowPiece, stem: Path, precision: str, calibration: Batch
) -> tuple[Path, EngineOptions]:
    """A dynamic batch becomes one sample."""
    path, batched = stem.with_suffix(".tflite"), _is_batched(piece)
    try:
        path.write_bytes(_convert(piece, 1 if batched else None, precision, calibration))
    except ConverterError as error:
        raise _explain(error) from None
    return path, {**port_names(piece), "one_sample_at_a_time": batched}


def _is_batched(piece: TensorFlowPiece) -> bool:
    return all(t.shape and t.shape[0] is None for t in (*piece.inputs, *piece.outputs))


def _convert(
    piece: TensorFlowPiece, batch: int | None, precision: str, calibration: Batch
) -> bytes:
    size = piece.weight_bytes if isinstance(piece, KerasPiece) else 0
    if size > MAX_INLINE_BYTES and precision != "float32":
        raise ValueError(
            f"it has {byte_size(size)} of weights, and only less than 2 GiB can be converted to "
            f"{precision}."
        )
    apart = on_disk(piece.model.weights) if isinstance(piece, KerasPiece) else []
    with tempfile.TemporaryDirectory() as folder:
        _save(piece, batch, apart, folder)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        if apart:
            gc.collect()  # saving and loading have each left a copy of the weights in cycles
        converter._experimental_use_buffer_offset = size > MAX_INLINE_BYTES
        _set_precision(converter, precision)
        if precision == "int8":
            # The stage still takes and gives float32, so that any runtime can be its neighbour.
            fed = dict(zip(port_names(piece)["inputs"], calibration, strict=True))
            rows = range(len(calibration[0])) if batch else [None]
            converter.representative_dataset = lambda: (
                {name: x if row is None else x[row : row + 1] for name, x in fed.items()}
                for row in rows
            )
        return bytes(converter.convert())


def _save(piece: TensorFlowPiece, batch: int | None, apart: list[Any], folder: str) -> None:
    """As a frozen SavedModel. The weights `apart` go into its checkpoint and not into its graph,
    of which TensorFlow makes dozens of copies."""
    specs, names = as_function(piece, batch).input_signature, port_names(piece)["outputs"]

    def call(*tensors: tf.Tensor) -> list[Any]:
        for weight, tensor in zip(apart, tensors[len(specs) :], strict=True):
            stand_in(weight, tensor)
        return piece(*tensors[: len(specs)])

    taken = [tf.TensorSpec(w.shape, w.dtype, f"weight_{n}") for n, w in enumerate(apart)]
    function = tf.function(call, autograph=False).get_concrete_function(*specs, *taken)
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    module = tf.Module()
    module.weights = [tf.Variable(weight.value, trainable=False) for weight in apart]

    @tf.function(input_signature=specs, autograph=False)  # type: ignore[untyped-decorator]
    def named(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        weights = (weight.read_value() for weight in module.weights)
        return dict(zip(names, frozen(*inputs, *weights), strict=True))

    # Left to do this itself, the converter fails on custom gradients, which quantised layers
    # have, and goes on without the signature that names the inputs and outputs.
    options = tf.saved_model.SaveOptions(
        experimental_custom_gradients=False,
        save_debug_info=True,  # errors take the form that `_explain` reads
    )
    tf.saved_model.save(module, folder, named.get_concrete_function(), options)


def _set_precision(converter: Any, precision: str) -> None:
    if precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]


def _explain(error: Exception) -> ValueError:
    """The converter's message runs to pages. The ops that it names are what matters."""
    ops = list(dict.fromkeys(re.findall(r"error: 'tf\.(\w+)' op", str(error))))
    if ops:
        return ValueError(f"it has no built-in form of {name_some(ops)}.")
    reasons = re.findall(r"error: (.*)", str(error))
    return ValueError(reasons[0] if reasons else str(error))
