"""The `litert` target."""

import re
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from partitioner.errors import name_some
from partitioner.formats.base import Piece, TensorFlowPiece
from partitioner.targets import Target
from partitioner.targets.exported import Exported
from partitioner.targets.tracing import as_function, port_names

_ONE_AT_A_TIME = "LiteRT needs a fixed batch for loops, so this stage runs one sample at a time."


def export(piece: Piece, stem: Path, target: Target) -> Exported:
    if not isinstance(piece, TensorFlowPiece):
        return Exported(piece.save(stem), "litert")
    path = stem.with_suffix(".tflite")
    try:
        path.write_bytes(_convert(piece, None))
        return Exported(path, "litert", port_names(piece))
    except ConverterError as error:
        batched = all(t.shape and t.shape[0] is None for t in (*piece.inputs, *piece.outputs))
        if not batched or "TensorList" not in str(error):
            raise _explain(error) from None
    try:
        path.write_bytes(_convert(piece, 1))
    except ConverterError as error:
        raise _explain(error) from None
    options = {**port_names(piece), "one_sample_at_a_time": True}
    return Exported(path, "litert", options, (_ONE_AT_A_TIME,))


def _convert(piece: TensorFlowPiece, batch: int | None) -> bytes:
    function = as_function(piece, batch).get_concrete_function()
    frozen = convert_variables_to_constants_v2(function, lower_control_flow=False)
    names = port_names(piece)["outputs"]

    @tf.function(input_signature=function.structured_input_signature[0], autograph=False)  # type: ignore[untyped-decorator]
    def named(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(names, frozen(*inputs), strict=True))

    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [named.get_concrete_function()], tf.Module()
    )
    return bytes(converter.convert())


def _explain(error: Exception) -> ValueError:
    """The converter's message runs to pages. The ops that it names are what matters."""
    ops = list(dict.fromkeys(re.findall(r"error: 'tf\.(\w+)' op", str(error))))
    if ops:
        return ValueError(f"it has no built-in form of {name_some(ops)}.")
    reasons = re.findall(r"error: (.*)", str(error))
    return ValueError(reasons[0] if reasons else str(error))
