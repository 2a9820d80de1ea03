"""Builds the zoo's models with seeded weights, in a child process."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from partitioner.errors import StagecutError, summarise
from partitioner.formats.sidecars import add_to_keras_file
from partitioner.formats.zoo import Entry, architectures
from partitioner.graph.processing import SCALINGS, Processing, with_picture
from partitioner.progress import Progress

SEED = 0
_CALIBRATION_PIXELS = 2 * 224 * 224


def save_model(progress: Progress, entry: Entry, path: Path, weights: str | None) -> bool:
    """False if it lacks its class names, which a later try may get."""
    progress.update(0.05, f"Building {entry.name}")
    make_model(entry, weights).save(path)
    if not weights:
        return True
    add_to_keras_file(path, processing := _imagenet_processing(progress, entry), None)
    return "classes" in processing


def _imagenet_processing(progress: Progress, entry: Entry) -> Processing:
    processing = with_picture({}, 0, SCALINGS[entry.pixels])
    try:
        named = keras.applications.imagenet_utils.decode_predictions(np.eye(1000), top=1)
    except Exception as error:
        progress.notice(f"ImageNet's class names could not be downloaded: {summarise(error, 200)}")
        return processing
    return {**processing, "classes": [name.replace("_", " ") for ((_, name, _),) in named]}


def make_model(entry: Entry, weights: str | None = None, **options: Any) -> Any:
    keras.utils.set_random_seed(SEED)
    if entry.application is None:
        return getattr(architectures, entry.name.replace("-", "_"))()
    application = getattr(keras.applications, entry.application)
    if not weights:
        return _calibrated(application(weights=None, **options))
    try:
        return application(weights=weights, **options)
    except Exception as error:
        raise StagecutError(
            "download_failed",
            f"The ImageNet weights could not be downloaded: {summarise(error, 200)} Check the "
            "connection, or use the model untrained.",
        ) from None


def _calibrated(model: Any) -> Any:
    """Give batch normalisation the statistics of one batch of noise.

    With its initial ones, a deep untrained network fades to zero or saturates, and then gives the
    same output for every input.
    """
    layers = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.momentum = 0.0
    if layers:
        # The last layers see few positions of a small image, and too few give wild statistics.
        shape = model.input_shape[1:]
        count = max(2, _CALIBRATION_PIXELS // (shape[0] * shape[1]))
        model(np.random.default_rng(SEED).random((count, *shape), dtype="float32"), training=True)
    for layer, momentum in zip(layers, momenta, strict=True):
        layer.momentum = momentum
        # Exact variances would make the network amplify rounding errors at every layer.
        layer.moving_variance.assign(layer.moving_variance + layer.moving_mean**2)
    return model
