"""Models that draw random numbers: both sides get the same ones, and the bundle keeps its own."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import partitioner
from partitioner import Plan
from tests.support.custom_layers import Forgetful
from tests.support.models import node_per_stage, noise, open_here, refusal
from tests.support.onnx_models import onnx_file

NOISY = """
noisy (float[N, 4] x) => (float[N, 4] y, float[N, 4] clean) {
    a = MatMul(x, w)
    drawn = RandomNormalLike(a)
    b = Add(a, drawn)
    y = MatMul(b, w)
    clean = Tanh(a)
}"""
BRANCH = """
    chosen = If(always) <
        then_branch = yes () => (float[N, 4] t) { t = RandomUniformLike(x) },
        else_branch = no () => (float[N, 4] e) { e = Neg(x) }
    >"""


def test_an_onnx_model_is_verified_at_every_cut_and_keeps_its_noise(tmp_path):
    model = partitioner.load(onnx_file(tmp_path, NOISY))
    check = partitioner.split(model, node_per_stage(model.graph), tmp_path / "out")["verification"]
    assert check["random_nodes"] == ["drawn"]
    assert {tensor["id"] for tensor in check["tensors"]} == {"a", "b", "y", "clean"}
    assert "same noise" in check["summary"]
    outputs = partitioner.run(tmp_path / "out", np.zeros((4000, 4), "float32"))
    drawn = outputs["y"] @ np.linalg.inv(noise(4, 4))
    assert drawn.std() == pytest.approx(1, abs=0.05)
    assert not outputs["clean"].any()


@pytest.mark.parametrize("target", ["tf", "onnxruntime"])
def test_a_frozen_graph_with_dropout_is_verified_on_any_runtime(tmp_path, target):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", (None, 4), "x")
        keep = tf.compat.v1.placeholder("float32", None, "keep_prob")
        hidden = tf.compat.v1.nn.dropout(tf.matmul(x, noise(4, 4), name="a"), keep_prob=keep)
        tf.identity(hidden * 2, "y")
    (tmp_path / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
    model = partitioner.load(tmp_path / "m.pb", input_shapes={"keep_prob": ()})
    manifest = partitioner.split(model, Plan.from_cuts(model, ["a"], target), tmp_path / "out")
    assert len(manifest["verification"]["random_nodes"]) == 1
    inputs = {"x": noise(2000, 4), "keep_prob": np.float32(0.25)}
    kept = partitioner.run(tmp_path / "out", inputs)["y"] != 0
    assert kept.mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize("faulty", ["before", "after"])
def test_a_fault_before_or_after_the_noise_is_still_found(tmp_path, faulty):
    before, after = (
        Forgetful(name=name) if name == faulty else layers.Identity(name=name)
        for name in ("before", "after")
    )
    x = keras.Input((64,))
    model = keras.Model(x, after(layers.Dropout(0.5)(before(x), training=True)))
    check = refusal(partitioner.split, model, None, tmp_path).data["verification"]
    assert [tensor["id"] for tensor in check["tensors"] if not tensor["passed"]] == [faulty]


def test_a_keras_layer_that_stays_random_stays_so_in_its_stage(tmp_path):
    x = keras.Input((64,))
    dropped = layers.Dropout(0.5, name="always")(layers.Dense(64)(x), training=True)
    model = keras.Model(x, layers.Rescaling(2, name="y")(dropped))
    assert "'always'" in partitioner.split(model, None, tmp_path)["verification"]["notes"][0]
    assert (partitioner.run(tmp_path, noise(100, 64))["y"] == 0).mean() == pytest.approx(0.5, 0.1)


def test_a_model_with_nothing_but_noise_is_not_called_verified(tmp_path):
    text = f"g (float[N, 4] x, bool always) => (float[N, 4] chosen) {{ {BRANCH} }}"
    error = refusal(partitioner.split, onnx_file(tmp_path, text), None, tmp_path / "out")
    assert "Nothing can be compared" in error.detail


@pytest.mark.parametrize(("training", "is_random"), [(True, True), (False, None)])
def test_onnx_dropout_is_random_only_in_training_mode(tmp_path, training, is_random):
    text = "g (float[N, 4] x) => (float[N, 4] y) { y = Dropout(x, ratio, mode) }"
    path = onnx_file(tmp_path, text, ratio=np.array(0.5, "float32"), mode=np.array(training))
    assert open_here(path).graph.by_id["y"].attrs.get("random") is is_random
