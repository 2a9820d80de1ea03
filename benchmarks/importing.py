"""Import time and memory at 10,000 nodes against 1,000, for each format."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.goals import at_most
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.formats.base import Source
from partitioner.formats.opening import read_graph
from partitioner.progress import Progress

WIDTH = 8
# Ten times the nodes, with a fifth allowed for noise.
LINEAR = 12


def _keras(path: Path, count: int) -> None:
    """Written directly, as Keras itself needs quadratic time to build so deep a model."""
    import h5py
    import numpy as np

    first = {"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, WIDTH]}}
    names = [f"dense_{number}" for number in range(count)]
    config = {"units": WIDTH, "use_bias": False, "trainable": True}
    layers = [{"class_name": "Dense", "config": {**config, "name": name}} for name in names]
    model = {"class_name": "Sequential", "config": {"name": "deep", "layers": [first, *layers]}}
    with h5py.File(path, "w", libver="latest") as file:
        file.attrs.update(model_config=json.dumps(model), keras_version="3.16.0", layer_names=names)
        for name in names:
            file[f"{name}/kernel"] = np.eye(WIDTH, dtype="float32")
            file[name].attrs["weight_names"] = ["kernel"]


def _tensorflow(count: int) -> Any:
    import tensorflow as tf

    def chain(x: Any) -> Any:
        for number in range(count // 2):
            x = tf.tanh(x @ tf.constant(1 / (number + 1), shape=(WIDTH, WIDTH)))
        return x

    return tf.function(chain, autograph=False).get_concrete_function(tf.TensorSpec((None, WIDTH)))


def _tfgraph(path: Path, count: int) -> None:
    path.write_bytes(_tensorflow(count).graph.as_graph_def().SerializeToString())


def _tflite(path: Path, count: int) -> None:
    import tensorflow as tf

    converter = tf.lite.TFLiteConverter.from_concrete_functions([_tensorflow(count)])
    path.write_bytes(converter.convert())


def _onnx(path: Path, count: int) -> None:
    import numpy as np
    import onnx

    body = " ".join(f"t{n + 1} = MatMul(t{n}, w{n})" for n in range(count))
    header = f'<ir_version: 8, opset_import: ["" : 17]> g (float[N, {WIDTH}] t0)'
    model = onnx.parser.parse_model(f"{header} => (float[N, {WIDTH}] t{count}) {{ {body} }}")
    weights = (np.eye(WIDTH, dtype="float32") * (1 + n / count**2) for n in range(count))
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(w, f"w{n}") for n, w in enumerate(weights)
    )
    onnx.save_model(model, path)


WRITERS = {"Keras": _keras, "TensorFlow graph": _tfgraph, "ONNX": _onnx, "TFLite": _tflite}


def write(_: Progress, name: str, path: Path, count: int) -> None:
    WRITERS[name](path, count)


def measure(progress: Progress, path: Path, warm_up: Path) -> dict[str, float]:
    """A tiny model is read first, so that loading libraries does not flatter the ratio."""
    read_graph(progress, Source(warm_up, "warm-up"))
    meter, started = MemoryMeter(), time.perf_counter()
    read_graph(progress, Source(path, "model"))
    seconds = time.perf_counter() - started
    return {"s": seconds, "MB": meter.report()["memory_above_idle_bytes"] / 1e6}


def main() -> None:
    quiet = Progress()
    for name in WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            paths = {count: Path(folder) / str(count) for count in (10, 1000, 10_000)}
            for count, path in paths.items():
                call(quiet, name, Task(write, name=name, path=path, count=count).using(TENSORFLOW))
            small, large = (
                call(quiet, name, Task(measure, path=paths[n], warm_up=paths[10]).using(TENSORFLOW))
                for n in (1000, 10_000)
            )
        for what, unit in (("time", "s"), ("memory", "MB")):
            figures = f"{small[unit]:.3g} and {large[unit]:.3g} {unit}"
            at_most(
                f"{name} {what}, 10,000 / 1,000 nodes", large[unit] / small[unit], LINEAR, figures
            )
