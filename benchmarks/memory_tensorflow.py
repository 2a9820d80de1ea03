"""The private memory that it takes to read and to split large Keras and TFLite models.

What the same command takes for a tiny model, which is the frameworks' own, is subtracted.
"""

import multiprocessing
import tempfile
from collections.abc import Callable
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.goals import at_most
from benchmarks.memory import GOAL, STAGECUT, peak_private_bytes

LAYERS = 36
_FLATBUFFER_BYTES = 2**16


def write_keras(path: Path, width: int) -> None:
    import keras

    layers = [keras.layers.Dense(width, "tanh") for _ in range(LAYERS)]
    keras.Sequential([keras.Input((width,)), *layers]).save(path)


def write_tflite(path: Path, width: int) -> None:
    """Its weights lie behind the flatbuffer, as the converter has them past 2 GiB."""
    size, rows = 4 * width**2, {"shape": [1, width], "shapeSignature": [-1, width]}
    graph = schema.SubGraphT([schema.TensorT(name="x", **rows)], [0], [2 * LAYERS], [])
    product = schema.BuiltinOperator.FULLY_CONNECTED
    codes = [schema.OperatorCodeT(product, None, 1, product)]
    model = schema.ModelT(3, codes, [graph], b"", [schema.BufferT()])
    for n in range(LAYERS):
        model.buffers.append(schema.BufferT(offset=_FLATBUFFER_BYTES + n * size, size=size))
        graph.tensors.append(schema.TensorT([width, width], buffer=n + 1, name=f"kernel_{n}"))
        graph.tensors.append(schema.TensorT(name=f"y_{n}", **rows))
        options = schema.BuiltinOptions.FullyConnectedOptions, schema.FullyConnectedOptionsT()
        graph.operators.append(schema.OperatorT(0, [2 * n, 2 * n + 1, -1], [2 * n + 2], *options))
    builder, random = flatbuffers.Builder(), np.random.default_rng(0)
    builder.Finish(model.Pack(builder), b"TFL3")
    with path.open("wb") as file:
        file.write(builder.Output().ljust(_FLATBUFFER_BYTES, b"\0"))
        for _ in range(LAYERS):
            file.write((random.standard_normal((width, width), np.float32) / width**0.5).data)


def main() -> None:
    for name, write, width in (
        ("model.keras", write_keras, 2048),
        ("model.h5", write_keras, 2048),
        ("model.tflite", write_tflite, 2048),
        ("model.tflite", write_tflite, 4096),
    ):
        size = 4 * width**2 * LAYERS
        print(f"  {size / 1e9:.2f} GB as {name}")
        idle, peaks = _peaks(name, write, 8), _peaks(name, write, width)
        for what, peak in peaks.items():
            detail = f"{peak / 1e6:,.0f} MB, and {idle[what] / 1e6:,.0f} for a tiny model"
            at_most(f"{what} / weights", (peak - idle[what]) / size, GOAL, detail)


def _peaks(name: str, write: Callable[[Path, int], None], width: int) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder) / name, Path(folder) / "stages"
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # it takes TensorFlow away again
            pool.apply(write, (path, width))
        split = ("split", path, "--stages", "4", "--out", out)
        return {
            "reading": peak_private_bytes([STAGECUT, "inspect", path]),
            "splitting in four": peak_private_bytes([STAGECUT, *split]),
        }
