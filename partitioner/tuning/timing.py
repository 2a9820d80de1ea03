"""Times compiled stages. This runs in pinned child processes."""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from partitioner.bundle.manifest import Manifest
from partitioner.bundle.runner import as_dtype, call_stage
from partitioner.bundle.running import blaming, import_modules
from partitioner.bundle.samples import Feeds
from partitioner.pipeline.cores import available_cores
from partitioner.progress import Progress
from partitioner.targets.engines import engine_class

_FEWEST_ROUNDS = 5


def time_stages(
    _: Progress,
    bundles: Sequence[tuple[Path, Manifest]],
    feeds: Feeds,
    training: bool,
    seconds: float,
    modules: Sequence[str],
) -> list[float]:
    """The median seconds of each stage; in training, each is followed by forward plus backward.

    They run in turn, as in a real pass, so that none has the processor's caches to itself.
    """
    import_modules(modules)
    calls: list[Callable[[], Any]] = []
    for folder, manifest in bundles:
        values = dict(feeds)
        for index, stage in enumerate(manifest["stages"]):
            with blaming(index, stage["target"]):
                path = folder / stage["file"]
                engine = engine_class(stage["engine"])(
                    path, stage["options"], len(available_cores())
                )
                calls.append(partial(call_stage, engine, stage, manifest["tensors"], values))
                values.update(calls[-1]())
                if training:
                    inputs = [
                        as_dtype(values[k], manifest["tensors"][k]["dtype"])
                        for k in stage["inputs"]
                    ]
                    calls.append(_both_passes(path, inputs, index > 0, stage["options"]["xla"]))
    samples: list[list[float]] = [[] for _ in calls]
    end = time.monotonic() + seconds
    while len(samples[0]) < _FEWEST_ROUNDS or time.monotonic() < end:
        for call, own in zip(calls, samples, strict=True):
            started = time.perf_counter()
            call()
            own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in samples]


def _both_passes(
    path: Path, arrays: list[Any], returns_gradients: bool, xla: bool
) -> Callable[[], Any]:
    model = keras.saving.load_model(path, compile=False)

    def passes(inputs: list[Any]) -> Any:
        watched = [x for x in inputs if x.dtype.is_floating and returns_gradients]
        with tf.GradientTape() as tape:
            tape.watch(watched)
            outputs = keras.tree.flatten(
                model(inputs if len(inputs) > 1 else inputs[0], training=True)
            )
        sources = [*watched, *(weight.value for weight in model.trainable_weights)]
        floats = [y for y in outputs if y.dtype.is_floating]
        return tape.gradient(floats, sources, floats) if sources and floats else outputs

    function = tf.function(passes, jit_compile=xla, autograph=False)
    call = partial(function, [tf.convert_to_tensor(array) for array in arrays])
    call()
    return call
