"""Pipeline training against Keras' `fit` on the same cores."""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import partitioner
from benchmarks.goals import at_least, at_most
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import ONEDNN, TENSORFLOW, Task
from partitioner.progress import Progress

ROUNDS = 9
LOSS = "sparse_categorical_crossentropy"
# The stages use oneDNN, so `fit` gets it too. By default, only some processors do.
FITS = {"with oneDNN": (ONEDNN, TENSORFLOW), "by default": (TENSORFLOW,)}


@dataclass(frozen=True)
class Case:
    """Seven convolutions for pictures, and else 24 dense layers."""

    shape: tuple[int, ...]
    optimizer: str
    batch_size: int
    steps: int


def write(_: Progress, folder: Path, shape: tuple[int, ...], count: int) -> None:
    import keras
    from keras import layers

    if len(shape) == 1:
        steps = [layers.Dense(shape[0], activation="relu") for _ in range(24)]
    else:
        convolutions = [layers.Conv2D(32, 3, padding="same", activation="relu") for _ in range(7)]
        steps = [*convolutions, layers.GlobalAveragePooling2D()]
    head = layers.Dense(10, activation="softmax")
    keras.Sequential([keras.Input(shape), *steps, head]).save(folder / "model.keras")
    samples = np.random.default_rng(0).random((count, *shape), "float32")
    np.savez(folder / "data.npz", x=samples, y=np.arange(count) % 10)


def keras_fit(_: Progress, folder: Path, optimizer: str, batch_size: int) -> dict[str, object]:
    """Timed from the end of the second step, as the pipeline is, and loaded as a stage is."""
    import keras

    from partitioner.runtime.engines.tensorflow import load_keras

    meter, data, ends = MemoryMeter(), np.load(folder / "data.npz"), []
    model = load_keras(folder / "model.keras")
    model.compile(optimizer, LOSS, metrics=["accuracy"])
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: ends.append(time.monotonic())
    )
    model.fit(data["x"], data["y"], batch_size=batch_size, verbose=0, callbacks=[clock])
    return {
        "samples_per_second": batch_size * (len(ends) - 2) / (ends[-1] - ends[1]),
        **meter.report(),
    }


@contextmanager
def _contenders(case: Case) -> Iterator[tuple[Callable[[int], Any], Callable[[str], Any]]]:
    """Ours, for a number of stages, and Keras', for one of `FITS`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, quiet, batch_size = Path(scratch), Progress(), case.batch_size
        writing = Task(write, folder, case.shape, case.steps * batch_size)
        call(quiet, "Building", writing.using(TENSORFLOW))
        model, data = partitioner.load(folder / "model.keras"), folder / "data.npz"
        options: dict[str, Any] = {"loss": LOSS, "optimizer": case.optimizer}

        def ours(stages: int) -> Any:
            plan = partitioner.auto_split(model, stages, training=True, batch_size=batch_size).plan
            out = folder / "out.keras"
            return partitioner.train(model, plan, data, out, batch_size=batch_size, **options)

        def theirs(name: str) -> Any:
            task = Task(keras_fit, folder, case.optimizer, batch_size)
            return call(quiet, "fit", task.using(*FITS[name]))

        yield ours, theirs


def speed(case: Case, rounds: int = ROUNDS) -> None:
    """The pipeline runs between the two fits, whose order alternates, as the machine drifts."""
    with _contenders(case) as (ours, theirs):
        first, second = ((name, partial(theirs, name)) for name in FITS)
        turns = [first, ("ours", partial(ours, 2)), second]
        runs = [{name: run() for name, run in turns[:: (-1) ** n]} for n in range(rounds)]
    rates = {name: np.array([run[name]["samples_per_second"] for run in runs]) for name in runs[0]}
    ratios = {name: rates["ours"] / rates[name] for name in FITS}
    against = "; ".join(
        f"{np.median(each):.2f} ({each.min():.2f} to {each.max():.2f}) of fit {name}"
        for name, each in ratios.items()
    )
    detail = (
        f"{np.median(rates['ours']):.0f} samples/s in {runs[0]['ours']['micro_batches']} "
        f"micro-batches; {against}"
    )
    size = " x ".join(map(str, case.shape))
    what = f"{size}, {case.optimizer}, batch {case.batch_size}, two stages / the faster Keras fit"
    at_least(what, min(map(statistics.median, ratios.values())), 1.0, detail)


def memory() -> None:
    key = "memory_above_idle_bytes"
    with _contenders(Case((2048,), "adam", 16, steps=4)) as (ours, theirs):
        fullest, whole = (max(stage[key] for stage in ours(count)["stages"]) for count in (4, 1))
        leanest = min(theirs(name)[key] for name in FITS)
    for name, unsplit in (("one stage", whole), ("the leaner Keras fit", leanest)):
        detail = f"{fullest / 1e6:.0f} and {unsplit / 1e6:.0f} MB above idle"
        at_most(f"100 M weights, fullest of four stages / {name}", fullest / unsplit, 0.4, detail)


def main() -> None:
    speed(Case((28, 28, 1), "sgd", 128, steps=10))
    speed(Case((32, 32, 3), "adam", 64, steps=14))
    speed(Case((32, 32, 3), "adam", 256, steps=6), rounds=5)
    memory()
