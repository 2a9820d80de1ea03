"""Pipeline training against Keras' `fit` on the same cores."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import partitioner
from benchmarks.goals import at_least, at_most
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, Task
from partitioner.progress import Progress

ROUNDS = 3
FIT: dict[str, Any] = {"loss": "sparse_categorical_crossentropy", "optimizer": "adam"}


def write(_: Progress, folder: Path, heavy: bool) -> None:
    import keras
    from keras import layers

    if heavy:
        shape: tuple[int, ...] = (2048,)
        steps = [layers.Dense(2048, activation="relu") for _ in range(24)]
    else:
        shape = (32, 32, 3)
        convolutions = [layers.Conv2D(32, 3, padding="same", activation="relu") for _ in range(7)]
        steps = [*convolutions, layers.GlobalAveragePooling2D()]
    head = layers.Dense(10, activation="softmax")
    keras.Sequential([keras.Input(shape), *steps, head]).save(folder / "model.keras")
    random, count = np.random.default_rng(0), 64 if heavy else 1792
    np.savez(
        folder / "data.npz", x=random.random((count, *shape), "float32"), y=np.arange(count) % 10
    )


def keras_fit(_: Progress, folder: Path, batch_size: int) -> dict[str, object]:
    """Timed from the end of the second step, as the pipeline is."""
    import keras

    meter, data, ends = MemoryMeter(), np.load(folder / "data.npz"), []
    model = keras.saving.load_model(folder / "model.keras")
    model.compile(metrics=["accuracy"], **FIT)
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: ends.append(time.monotonic())
    )
    model.fit(data["x"], data["y"], batch_size=batch_size, verbose=0, callbacks=[clock])
    return {
        "samples_per_second": batch_size * (len(ends) - 2) / (ends[-1] - ends[1]),
        **meter.report(),
    }


def _contest(heavy: bool, plans: list[int], batch_size: int, rounds: int) -> list[list[Any]]:
    """For each round, the result with each stage count, and then Keras'."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, quiet = Path(scratch), Progress()
        call(quiet, "Building", Task(write, folder=folder, heavy=heavy).using(TENSORFLOW))
        model, data = partitioner.load(folder / "model.keras"), folder / "data.npz"

        def ours(stages: int) -> Any:
            plan = partitioner.auto_split(model, stages, training=True, batch_size=batch_size).plan
            return partitioner.train(
                model, plan, data, folder / "out.keras", batch_size=batch_size, **FIT
            )

        theirs = Task(keras_fit, folder, batch_size).using(TENSORFLOW)
        return [[*map(ours, plans), call(quiet, "fit", theirs)] for _ in range(rounds)]


def speed(batch_size: int) -> None:
    runs = _contest(heavy=False, plans=[2], batch_size=batch_size, rounds=ROUNDS)
    rates = [[side["samples_per_second"] for side in run] for run in runs]
    figures = ", ".join(f"{ours:.0f} / {theirs:.0f}" for ours, theirs in rates)
    detail = f"samples/s {figures}; {runs[0][0]['micro_batches']} micro-batches"
    ratio = statistics.median(ours / theirs for ours, theirs in rates)
    at_least(f"Seven convolutions, batch {batch_size}, two stages / Keras fit", ratio, 1.0, detail)


def memory() -> None:
    ((split, whole, keras),) = _contest(heavy=True, plans=[4, 1], batch_size=16, rounds=1)
    fullest = max(stage["memory_above_idle_bytes"] for stage in split["stages"])
    for name, run in (("one stage", whole["stages"][0]), ("Keras fit", keras)):
        unsplit = run["memory_above_idle_bytes"]
        detail = f"{fullest / 1e6:.0f} and {unsplit / 1e6:.0f} MB above idle"
        at_most(f"100 M weights, fullest of four stages / {name}", fullest / unsplit, 0.4, detail)


def main() -> None:
    speed(64)
    speed(256)
    memory()
