"""Converts a TensorFlow piece to a TFLite file."""

import re
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError
from tensorflow.lite.python.lite import TFLiteSavedModelConverterV2

from partitioner.formats.base import TensorFlowPiece
from partitioner.formats.keras.piece import KerasPiece
from partitioner.targets.exported import Batch, EngineOptions, Exported
from partitioner.targets.saved_model import SIGNATURE, save
from partitioner.targets.tracing import freeze, port_names
from partitioner.wording import byte_size, name_some

# A flatbuffer holds 2 GiB, and the graph needs some of that.
MAX_INLINE_BYTES = 2**31 - 2**24
_ONE_AT_A_TIME = "LiteRT needs a fixed batch for loops, so this stage runs one sample at a time."


class _Converter(TFLiteSavedModelConverterV2):  # type: ignore[misc]
    """TensorFlow's own loads the model twice more, and unpacks and packs its result in Python."""

    def _optimize_tflite_model(self, model: bytes, mode: Any, *others: Any, **named: Any) -> Any:
        if not mode.is_integer_quantization():
            return model
        return super()._optimize_tflite_model(model, mode, *others, **named)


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
    frozen = freeze(piece, batch, f"{SIGNATURE}_")
    if any(re.fullmatch(r"Assign\w*VariableOp", node.op) for node in frozen.graph_def.node):
        raise ValueError("it changes a variable in each call, such as the seed of random numbers.")
    with tempfile.TemporaryDirectory() as folder:
        graph_def = save(frozen, port_names(piece), Path(folder))
        del frozen  # with any weights that were constants
        converter = _Converter(folder, {tf.saved_model.SERVING}, [SIGNATURE])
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
        return bytes(converter._convert_from_saved_model(graph_def))


def _set_precision(converter: Any, precision: str) -> None:
    if precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]


def _explain(error: Exception) -> ValueError:
    """The converter's message runs to pages. The ops that it names are what matters."""
    message = re.sub(r"(?<=error: )loc\(.*?\): ", "", str(error))
    ops = list(dict.fromkeys(re.findall(r"error: 'tf\.(\w+)' op", message)))
    if ops:
        return ValueError(f"it has no built-in operator for {name_some(ops)}.")
    reasons = re.findall(r"error: (.*)", message)
    return ValueError(reasons[0] if reasons else message)
