import json

import pytest

import partitioner
from partitioner import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.runtime.engines.litert import LiteRtEngine


@pytest.mark.parametrize("cut", ["pool2", "dense"])
def test_a_stages_process_is_predicted_and_then_known(zoo, tmp_path, monkeypatch, cut):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path))
    model = zoo("lenet5")
    plan = Plan.from_cuts(model, [cut], ["litert", "onnxruntime"])
    result = partitioner.benchmark(model, plan, batch_size=64, seconds=0.1, baselines="unsplit")
    later = summarise_plan(model.graph, plan, 64)["stages"]
    for stage, estimate in zip(result["stages"], later, strict=True):
        predicted, taken = stage["predicted_memory"], stage["memory_above_idle_bytes"]
        assert not predicted["is_measured"]
        assert stage["predicted_memory_bytes"] == pytest.approx(taken, rel=0.15)
        assert predicted["process_bytes"] == pytest.approx(stage["peak_memory_bytes"], rel=0.15)
        assert estimate["memory"]["is_measured"]
        assert estimate["memory"]["process_bytes"] == stage["peak_memory_bytes"]
    assert not summarise_plan(model.graph, plan, 32)["stages"][0]["memory"]["is_measured"]
    for path in tmp_path.rglob("*.peaks.json"):
        path.write_text(json.dumps({"version": 2, "stages": "in another form"}))
    assert not summarise_plan(model.graph, plan, 64)["stages"][0]["memory"]["is_measured"]


def test_litert_copies_a_flattened_tensor_twice(tmp_path, monkeypatch):
    import keras

    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path))
    layers = [keras.layers.Conv2D(32, 1), keras.layers.Flatten(), keras.layers.Dense(2)]
    keras.Sequential([keras.Input((64, 64, 1)), *layers]).save(tmp_path / "model.keras")
    model = partitioner.load(tmp_path / "model.keras")
    plan = Plan.balanced(model, 1, "litert")
    result = partitioner.benchmark(model, plan, batch_size=64, seconds=0.1, baselines="unsplit")
    (stage,) = result["stages"]
    taken = stage["memory_above_idle_bytes"]
    assert stage["predicted_memory_bytes"] == pytest.approx(taken, rel=0.15)


def test_litert_turns_one_interpreter_to_each_shape(tmp_path, monkeypatch):
    import keras
    import numpy as np
    import tensorflow as tf

    layers = [keras.layers.Conv2D(4, 3), keras.layers.Flatten(), keras.layers.Dense(3)]
    model, path = keras.Sequential([keras.Input((6, 6, 1)), *layers]), tmp_path / "model.tflite"
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    engine, opened = LiteRtEngine(path, {}), []
    open_one = engine._open
    monkeypatch.setattr(engine, "_open", lambda: opened.append(1) or open_one())
    for size in (2, 1, 5, 2):
        batch = np.random.default_rng(size).normal(size=(size, 6, 6, 1)).astype("float32")
        np.testing.assert_allclose(engine([batch])[0], model(batch), atol=1e-5)
    assert len(opened) == 1
