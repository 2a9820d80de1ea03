"""Import time and memory at 10,000 nodes against 1,000, and Keras' against the first release.

`read_graph` lies beneath the cache, so every reading here is a first one.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.goals import at_most
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.children import call
from partitioner.execution.processes.launcher import child_environment
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.formats.base import Source
from partitioner.formats.opening import read_graph
from partitioner.progress import Progress

WIDTH = 8
# Ten times the nodes, with a fifth allowed for noise.
LINEAR = 12
TINY, SMALL, LARGE = 10, 1000, 10_000
ROUNDS = 3
# A small model is read in a fraction of a second, where a single reading says little.
SMALL_READINGS = 3
FIRST_RELEASE = "7ce328b"
ROOT = Path(__file__).parents[1]

# Runs in either source tree, and sets its process up as a fork server and its child do.
TIME_READINGS = """
import gc, json, sys, time
from pathlib import Path
import keras
from partitioner.formats.base import Source
from partitioner.formats.opening import read_graph
from partitioner.progress import Progress
gc.freeze()
sys.setrecursionlimit(200_000)
seconds = []
for path in sys.argv[1:]:
    gc.collect()
    started = time.perf_counter()
    read_graph(Progress(), Source(Path(path), "model"))
    seconds.append(time.perf_counter() - started)
print(json.dumps(seconds))
"""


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


def write_application(_: Progress, name: str, path: Path) -> None:
    import keras

    getattr(keras.applications, name)(weights=None).save(path)


def write(_: Progress, name: str, path: Path, count: int) -> None:
    WRITERS[name](path, count)


def measure(progress: Progress, path: Path, warm_up: Path) -> dict[str, float]:
    """A tiny model is read first, so that loading libraries does not flatter the ratio."""
    read_graph(progress, Source(warm_up, "warm-up"))
    meter, started = MemoryMeter(), time.perf_counter()
    read_graph(progress, Source(path, "model"))
    seconds = time.perf_counter() - started
    return {"s": seconds, "MB": meter.report()["memory_above_idle_bytes"] / 1e6}


def _growth(name: str, paths: dict[int, Path]) -> None:
    """The sizes take turns, so that a change in the machine's speed falls on both."""
    readings: dict[int, list[dict[str, float]]] = {SMALL: [], LARGE: []}
    for count in [*[SMALL] * SMALL_READINGS, LARGE] * ROUNDS:
        task = Task(measure, path=paths[count], warm_up=paths[TINY]).using(TENSORFLOW)
        readings[count].append(call(Progress(), name, task))
    for what, unit in (("time", "s"), ("memory", "MB")):
        small, large = (statistics.median(one[unit] for one in readings[n]) for n in (SMALL, LARGE))
        figures = f"{small:.3g} and {large:.3g} {unit}"
        at_most(f"{name} {what}, {LARGE:,} / {SMALL:,} nodes", large / small, LINEAR, figures)


def _seconds_in(tree: Path, paths: list[Path]) -> list[float]:
    with tempfile.TemporaryDirectory() as empty:
        own = {"PYTHONPATH": str(tree), "STAGECUT_CACHE_DIR": empty, "TMPDIR": empty}
        command = [sys.executable, "-Pc", TIME_READINGS, *map(str, paths)]
        settings = child_environment() | own
        done = subprocess.run(command, env=settings, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"Reading with the source in {tree} failed:\n{done.stderr}")
    return list(json.loads(done.stdout))


def _against_first_release(chains: dict[int, Path], folder: Path) -> None:
    archive, release = folder / "release.tar", folder / "release"
    command = ["git", "archive", "--output", str(archive), FIRST_RELEASE, "partitioner"]
    if not shutil.which("git") or subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        print(f"  skipped: the first release is commit {FIRST_RELEASE}, which takes a git clone")
        return
    with tarfile.open(archive) as files:
        files.extractall(release, filter="data")
    applications = {name: folder / f"{name}.keras" for name in ("MobileNetV2", "NASNetLarge")}
    for name, path in applications.items():
        call(Progress(), name, Task(write_application, name=name, path=path).using(TENSORFLOW))
    paths = [chains[TINY], *applications.values(), chains[LARGE]]
    # Ours comes before and after, so that a steady drift in the machine's speed cancels.
    before, released, after = (_seconds_in(tree, paths)[1:] for tree in (ROOT, release, ROOT))
    ours = map(statistics.mean, zip(before, after, strict=True))
    *real, (now, then) = zip(ours, released, strict=True)
    what = f"Keras time at {LARGE:,} layers / the first release's"
    at_most(what, now / then, 1 / 3, f"{now:.3g} and {then:.3g} s")
    for name, (now, then) in zip(applications, real, strict=True):
        print(f"         the same for {name}: {now / then:.3g}  {now:.3g} and {then:.3g} s")


def main() -> None:
    for name in WRITERS:
        with tempfile.TemporaryDirectory() as folder:
            paths = {count: Path(folder) / str(count) for count in (TINY, SMALL, LARGE)}
            for count, path in paths.items():
                task = Task(write, name=name, path=path, count=count).using(TENSORFLOW)
                call(Progress(), name, task)
            if name == "Keras":
                _against_first_release(paths, Path(folder))
            _growth(name, paths)
