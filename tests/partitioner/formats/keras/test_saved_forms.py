"""Each form in which Keras saves a model is read, and compared with Keras' own loader."""

import json
import shutil

import keras
import numpy as np
import pytest
from keras import layers

from partitioner import Plan
from partitioner.formats.keras import reader
from partitioner.plan.wiring import wire
from tests.support.models import assert_close, noise, open_here, randomise, refusal, run_here

SAMPLE = noise(3, 4, 16)
BY_KERAS = "the unsplit model as Keras loads it"


@pytest.fixture
def model():
    steps = [layers.Dense(16, name="a"), layers.GRU(5), layers.Dense(16), layers.Dense(16)]
    return randomise(keras.Sequential([keras.Input((4, 16)), *steps]))


@pytest.fixture
def sharded(model, tmp_path):
    """A shard holds one kernel of 16 x 16, so a layer's bias lies in the next."""
    (folder := tmp_path / "net").mkdir()
    (folder / "net.json").write_text(model.to_json())
    model.save_weights(folder / "net.weights.json", max_shard_size=1030 / 1024**3)
    assert len(list(folder.glob("*.h5"))) > 3
    return folder


def zipped(folder):
    shutil.make_archive(folder, "zip", folder.parent, folder.name)
    return folder.with_suffix(".zip")


def assert_reads_as(opened, model, reference=BY_KERAS):
    plan = Plan.from_cuts(opened.graph, ["a"])
    assert_close(run_here(opened, plan, SAMPLE), model(SAMPLE))
    assert opened.reference == reference
    assert_close(opened.run_original({opened.graph.inputs[0].tensor: SAMPLE}), model(SAMPLE))


@pytest.mark.parametrize("form", ["index", "folder", "zip", "weights in a zip"])
def test_sharded_weights(form, model, sharded):
    path, weights = {
        "index": (sharded / "net.json", sharded / "net.weights.json"),
        "folder": (sharded, None),
        "zip": (zipped(sharded), None),
        "weights in a zip": (sharded / "net.json", zipped(sharded)),
    }[form]
    assert_reads_as(open_here(path, weights=weights), model)


def test_a_missing_shard_is_named(sharded):
    (sharded / "net_00001.weights.h5").unlink()
    detail = refusal(open_here, sharded).detail
    assert "'net_00001.weights.h5' must lie beside 'net.weights.json'" in detail


@pytest.mark.parametrize("name", ["../outside.h5", "..\\outside.h5", "{folder}/outside.h5"])
def test_a_shard_outside_the_folder_is_refused(name, sharded, tmp_path):
    index = sharded / "net.weights.json"
    shutil.move(sharded / "net_00001.weights.h5", tmp_path / "outside.h5")
    outside = json.dumps(name.format(folder=tmp_path))
    index.write_text(index.read_text().replace('"net_00001.weights.h5"', outside))
    assert refusal(open_here, sharded).code == "unsafe_file"


def test_an_index_is_no_model_and_a_broken_one_says_so(sharded):
    index = sharded / "net.weights.json"
    assert refusal(open_here, index).code == "architecture_needed"
    index.write_text(index.read_text()[:-20])
    assert "an index of sharded weights" in refusal(open_here, sharded).detail


@pytest.mark.parametrize("saved", ["w.weights.h5", "w.h5"])
@pytest.mark.parametrize("architecture", ["net.json", "net.keras"])
def test_separate_weights_of_either_layout_under_any_name(architecture, saved, model, tmp_path):
    (tmp_path / "net.json").write_text(model.to_json())
    model.save(tmp_path / "net.keras")
    model.set_weights([2 * weight for weight in model.get_weights()])
    (model.save_weights if "weights" in saved else model.save)(tmp_path / saved)
    weights = (tmp_path / saved).rename(tmp_path / "upload")
    assert_reads_as(open_here(tmp_path / architecture, weights=weights), model)


def test_a_folder_that_is_named_like_an_archive(model, tmp_path):
    model.save(tmp_path / "net", zipped=False)
    assert_reads_as(open_here((tmp_path / "net").rename(tmp_path / "net.keras")), model)


@pytest.fixture
def failing_loader(monkeypatch):
    def fail(*_):
        raise ValueError("Out of order.")

    monkeypatch.setattr(reader, "load_original", fail)


def test_a_failure_of_the_loader_is_told(model, tmp_path, failing_loader):
    model.save(tmp_path / "net.keras")
    told = "the unsplit model as Stagecut reads it (Keras cannot load it: Out of order.)"
    assert_reads_as(open_here(tmp_path / "net.keras"), model, told)


@pytest.mark.parametrize("loads", [True, False])
def test_state_advances_once_a_trial(loads, tmp_path, request):
    if not loads:
        request.getfixturevalue("failing_loader")
    x = keras.Input((4, 16), batch_size=3, name="x")
    y = layers.Bidirectional(layers.LSTM(3, stateful=True, return_sequences=True), name="a")(x)
    model = randomise(keras.Model(x, layers.GRU(2, stateful=True, name="b")(y)))
    model.save(tmp_path / "net.keras")
    opened, feeds = open_here(tmp_path / "net.keras"), {"x": SAMPLE}
    opened.evaluate(feeds, ["a"])  # as calibration does
    expected = [np.array(model(SAMPLE)) for _ in range(3)]
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    for wanted in expected:
        assert_close(opened.evaluate(feeds, ["a", "b"])["b"], wanted)
        assert_close(opened.run_original(feeds), wanted)
    (stage,) = wire(opened.graph, Plan.from_cuts(opened.graph, []))
    assert_close(opened.cut(stage)(SAMPLE), expected[0])
