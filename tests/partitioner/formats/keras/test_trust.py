"""A Keras file is data: it is shown, and its code never runs."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tf_keras
from keras import layers

import partitioner
from partitioner import Plan
from tests.support.custom_layers import Scale
from tests.support.models import CUSTOM, assert_close, noise, open_here, refusal, split_and_run


def around(layer, api=keras):
    x = api.Input((4,), name="x")
    return api.Model(
        x, api.layers.Dense(2, name="after")(layer(api.layers.Dense(4, name="before")(x)))
    )


def edited(tmp_path, change):
    """A small .keras file whose middle layer's entry has been changed."""
    around(layers.Dense(4, name="middle")).save(tmp_path / "plain.keras")
    with (
        zipfile.ZipFile(tmp_path / "plain.keras") as plain,
        zipfile.ZipFile(tmp_path / "m.keras", "w") as out,
    ):
        config = json.loads(plain.read("config.json"))
        change(config["config"]["layers"][2])
        for name in plain.namelist():
            out.writestr(name, json.dumps(config) if name == "config.json" else plain.read(name))
    return tmp_path / "m.keras"


@pytest.mark.parametrize(("api", "suffix"), [(keras, ".keras"), (keras, ".h5"), (tf_keras, ".h5")])
def test_lambda_bytecode_is_shown_and_never_run(api, suffix, tmp_path):
    witness = str(tmp_path / "ran")
    doubler = api.layers.Lambda(
        lambda x, path: (open(path, "w").close(), x * 2)[1],  # noqa: PTH123
        arguments={"path": witness},
        name="doubler",
    )
    around(doubler, api).save(tmp_path / f"model{suffix}")
    (tmp_path / "ran").unlink()
    model = partitioner.load(tmp_path / f"model{suffix}")
    assert [node.id for node in model.graph.nodes] == ["x", "before", "doubler", "after"]
    assert model.graph.blockers[0].nodes == ("doubler",)
    assert "--import" in refusal(partitioner.split, model, None, tmp_path / "out").detail
    assert not (tmp_path / "ran").exists()


def test_a_named_module_supplies_a_lambdas_function(tmp_path):
    original = around(tf_keras.layers.Lambda(lambda x: x * 2, name="doubler"), tf_keras)
    original.save(tmp_path / "model.h5")
    model, inputs = partitioner.load(tmp_path / "model.h5", modules=[CUSTOM]), noise(2, 4)
    _, outputs = split_and_run(
        model, Plan.from_cuts(model, ["doubler"]), inputs, tmp_path, modules=[CUSTOM]
    )
    assert_close(outputs, original(inputs))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_custom_layer_runs_only_from_a_named_module(suffix, tmp_path):
    original, path, inputs = around(Scale(name="scale")), tmp_path / f"model{suffix}", noise(2, 4)
    original.save(path)
    graph = partitioner.load(path).graph
    assert "'Scale'" in graph.blockers[0].detail
    assert graph.by_id["after"].outputs[0].shape == (None, 2)
    model = partitioner.load(path, modules=[CUSTOM])
    _, outputs = split_and_run(model, Plan.from_cuts(model, ["scale"], "litert"), inputs, tmp_path)
    assert_close(outputs, original(inputs))
    assert refusal(partitioner.load, path, modules=["no_such_module"]).code == "import_failed"


def function(module, name):
    return {"class_name": "function", "module": module, "config": name, "registered_name": name}


@pytest.mark.parametrize(
    "change",
    [
        lambda e: e["config"].update(activation=function("keras.utils", "clear_session")),
        lambda e: e["config"].update(kernel_initializer=function("keras.config", "floatx")),
        lambda e: e.update(class_name="TFSMLayer", config={"name": "middle", "filepath": "x"}),
        lambda e: e.update(class_name="CSVLogger", module="keras.callbacks"),
        lambda e: e.update(class_name="StringLookup", config={"vocabulary": "words.txt"}),
    ],
)
def test_only_known_layers_and_functions_are_resolved(change, tmp_path):
    (blocker,) = open_here(edited(tmp_path, change)).graph.blockers
    assert blocker.code in ("custom_code", "reads_files")
    assert blocker.nodes == ("middle",)


def test_a_layer_of_absurd_size_is_stopped_by_the_memory_limit(tmp_path):
    path = edited(tmp_path, lambda entry: entry["config"].update(units=10**9))
    assert refusal(partitioner.load, path).code == "out_of_memory"


def test_an_early_keras_3_file(tmp_path):
    old_name = {"module": "keras.initializers", "class_name": "OrthogonalInitializer", "config": {}}
    path = edited(
        tmp_path, lambda e: e["config"].update(kernel_initializer=old_name, dtype="float32")
    )
    graph = open_here(path).graph
    assert graph.blockers == ()
    assert graph.repairs == ("Renamed OrthogonalInitializer to Orthogonal, in 'middle'.",)


@pytest.mark.parametrize("kind", ["link", "storage"])
def test_hdf5_may_not_point_at_other_files(kind, tmp_path):
    around(layers.Dense(4)).save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        if kind == "link":
            file["extra"] = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
        else:
            file.create_dataset("extra", (4,), np.uint8, external=[(str(tmp_path / "other"), 0, 4)])
    assert refusal(open_here, tmp_path / "model.h5").code == "unsafe_file"


def test_a_subclassed_model_is_told_how_to_come_in(tmp_path):
    class Subclassed(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.dense = layers.Dense(2)

        def call(self, x):
            return self.dense(x) * 2

    original, inputs = Subclassed(), noise(2, 4)
    expected = original(inputs)
    original.save(tmp_path / "model.keras")
    assert "model.export" in refusal(open_here, tmp_path / "model.keras").detail
    original.export(str(tmp_path / "exported"), verbose=False)
    model = partitioner.load(tmp_path / "exported")
    assert_close(split_and_run(model, Plan.balanced(model, 2), inputs, tmp_path)[1], expected)


@pytest.mark.parametrize("form", ["model.keras", "model.h5", "model.json"])
def test_the_reference_does_not_run_bytecode_that_a_module_replaces(form, tmp_path):
    doubler = layers.Lambda(
        lambda x, path=str(tmp_path / "ran"): (open(path, "w").close(), x * 2)[1],  # noqa: PTH123
        name="doubler",
    )
    original, inputs = around(doubler), noise(2, 4)
    expected = original(inputs)
    original.save(tmp_path / "model.keras")
    original.save(tmp_path / "model.h5")
    (tmp_path / "model.json").write_text(original.to_json())
    (tmp_path / "ran").unlink()
    weights = tmp_path / "model.h5" if form == "model.json" else None
    opened = open_here(tmp_path / form, weights=weights, modules=(CUSTOM,))
    assert_close(opened.run_original({"x": inputs}), expected)
    assert "Keras cannot load it" in opened.reference
    assert not (tmp_path / "ran").exists()
