"""Helpers for tests that build a model, cut it and compare."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import partitioner
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.inputs import match_inputs
from partitioner.runtime.pipeline import call_stage

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")
CUSTOM = "tests.support.custom_layers"


def shared_models():
    manifest = SHARED / "models/manifest.json"
    return json.loads(manifest.read_text()) if manifest.exists() else []


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def padded_tokens(rows=3, length=6, vocabulary=10):
    tokens = np.random.default_rng(0).integers(1, vocabulary, (rows, length)).astype("int32")
    tokens[0, length // 2 :] = 0
    tokens[-1, -1] = 0
    return tokens


def randomise(model):
    """Zero biases and unit variances would hide mistakes."""
    random = np.random.default_rng(1)
    for weight in model.weights:
        if "float" in str(weight.dtype):
            values = random.normal(0, 0.4, weight.shape)
            weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


def flat(values):
    if isinstance(values, dict):
        return [values[key] for key in sorted(values)]
    if isinstance(values, list | tuple):
        return [leaf for value in values for leaf in flat(value)]
    return [values]


def assert_close(actual, expected, tolerance=1e-4):
    for found, wanted in zip(flat(actual), flat(expected), strict=True):
        found, wanted = np.asarray(found, "float64"), np.asarray(wanted, "float64")
        assert found.shape == wanted.shape
        assert np.abs(found - wanted).max() <= tolerance * np.abs(wanted).max()


def split_and_run(model, plan, inputs, folder, **options):
    """The whole product: stages saved, verified, and run again in a fresh process."""
    manifest = partitioner.split(model, plan, folder / "bundle", inputs=inputs)
    assert manifest["verification"]["passed"]
    return manifest, list(partitioner.run(folder / "bundle", inputs, **options).values())


def open_here(path, **options):
    """Open a model in this process, which spares wide sweeps the forks."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 20_000))
    return open_model(Source(Path(path), Path(path).name, **options))


def run_here(opened, plan, arrays, folder=None):
    """Run Keras stages eagerly, joined by NumPy arrays. With a folder, through saved files."""
    import keras

    graph = opened.graph.to_dict()
    tensors = {key: tensor.to_dict() for key, tensor in opened.graph.tensors.items()}
    values = match_inputs(graph["inputs"], {f"arr_{n}": a for n, a in enumerate(flat(arrays))})
    for stage in wire(opened.graph, plan):
        piece = opened.cut(stage)
        model = keras.saving.load_model(piece.save(folder / "stage")) if folder else piece.model

        def engine(inputs, model=model):
            results = model(inputs if len(inputs) > 1 else inputs[0], training=False)
            return [np.asarray(result) for result in flat(results)]

        values.update(call_stage(engine, vars(stage), tensors, values))
    return [values[port["id"]] for port in graph["outputs"]]


def node_per_stage(graph, target=None):
    """The plan with every possible cut at once."""
    return partitioner.Plan(tuple(partitioner.Stage((n.id,), target) for n in graph.operations))


def refusal(call, *args, **kwargs):
    with pytest.raises(partitioner.StagecutError) as caught:
        call(*args, **kwargs)
    return caught.value


def pretrained(path):
    """An image model of 1,000 classes, whose features tell colours apart."""
    import keras
    from keras import layers

    model = keras.Sequential(
        [
            keras.Input((16, 16, 3), name="image"),
            layers.Conv2D(8, 3, activation="relu", name="conv1"),
            layers.BatchNormalization(name="norm"),
            layers.Conv2D(16, 3, activation="relu", name="conv2"),
            layers.GlobalAveragePooling2D(name="pool"),
            layers.Dropout(0.2, name="drop"),
            layers.Dense(1000, "softmax", name="top"),
        ]
    )
    randomise(model).save(path)
    return path


class Notes(Progress):
    """Keeps the notices."""

    def __init__(self):
        super().__init__()
        self.all = []

    def emit(self, kind, data):
        if kind == "notice":
            self.all.append(data["message"])

    def __contains__(self, words):
        return any(words in note for note in self.all)
