import numpy as np
import pytest
import tensorflow as tf

import partitioner
from partitioner.formats.tfgraph import layout, saved_model
from tests.support.models import assert_close, noise, open_here, refusal, split_and_run
from tests.support.tfgraphs import (
    as_feeds,
    run_original,
    run_pieces,
    v1,
    write_graph,
    write_saved_model,
    write_v1_saved_model,
)

X, WEIGHTS = noise(3, 4), noise(4, 2, seed=1)


def write_product(tmp_path, kind):
    if kind == "TensorFlow 2":
        weights = tf.Variable(WEIGHTS)
        spec = tf.TensorSpec((None, 4))
        return write_saved_model(tmp_path, lambda x: {"y": x @ weights}, spec, weights=weights)

    def build():
        x = v1.placeholder(tf.float32, (None, 4))
        weights = v1.get_variable("w", initializer=WEIGHTS, use_resource=kind == "resource")
        return {"x": x}, {"y": x @ weights}

    return write_v1_saved_model(tmp_path, build)


@pytest.mark.parametrize("kind", ["TensorFlow 2", "resource", "reference"])
def test_a_fault_in_freezing_does_not_reach_the_original(kind, tmp_path, monkeypatch):
    freeze = saved_model.freeze

    def freeze_doubled(graph_def, values, *ports):
        return freeze(graph_def, {name: 2 * value for name, value in values.items()}, *ports)

    monkeypatch.setattr(saved_model, "freeze", freeze_doubled)
    opened = open_here(write_product(tmp_path, kind))
    assert_close(run_pieces(opened, {"x": X}), 2 * X @ WEIGHTS)
    assert_close(run_original(opened, {"x": X}), X @ WEIGHTS)
    assert "own signature and variables" in opened.reference


def test_the_original_runs_no_initializer(tmp_path):
    witness = tmp_path / "witness"

    def build():
        x = v1.placeholder(tf.float32, (None, 4))
        v1.add_to_collection("saved_model_main_op", tf.io.write_file(str(witness), "written"))
        return {"x": x}, {"y": x @ v1.get_variable("w", initializer=WEIGHTS)}

    path = write_v1_saved_model(tmp_path, build)
    assert_close(run_original(open_here(path), {"x": X}), X @ WEIGHTS)
    assert not witness.exists()
    tf.saved_model.load(str(path))
    assert witness.exists()


def test_nothing_of_a_blocked_graph_runs(tmp_path):
    def build():
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "witness"), "written")]):
            tf.negative(v1.placeholder(tf.float32, (None, 4), "x"), "y")

    opened = open_here(write_graph(tmp_path, build))
    assert refusal(opened.run_original, {"x": X}).code == "forbidden_op"
    assert refusal(opened.evaluate, {"x": X}, ["y"]).code == "forbidden_op"
    assert refusal(run_pieces, opened, {"x": X}).code == "forbidden_op"
    assert not (tmp_path / "witness").exists()


def test_a_fault_in_the_layout_rewrite_does_not_reach_the_original(tmp_path, monkeypatch):
    sample = noise(2, 4, 4, 4)
    path = write_graph(
        tmp_path,
        lambda: tf.nn.max_pool2d(
            v1.placeholder(tf.float32, (None, 4, 4, 4), "x"), 2, 2, "VALID", "NCHW"
        ),
    )
    monkeypatch.setattr(layout, "TO_CHANNELS_FIRST", [0, 3, 2, 1])
    opened = open_here(path)
    expected = sample.reshape(2, 4, 2, 2, 2, 2).max(axis=(3, 5))
    assert_close(run_pieces(opened, {"x": sample}), expected.swapaxes(2, 3))
    results = run_original(opened, {"x": sample})
    if "transposed" in opened.reference:
        pytest.skip("Without oneDNN, TensorFlow pools only channels-last images.")
    assert_close(results, expected)


def test_the_reference_says_what_ran_in_place_of_a_channels_first_graph(tmp_path):
    sample = noise(2, 4, 3, 3)
    path = write_graph(
        tmp_path,
        lambda: tf.nn.depth_to_space(v1.placeholder(tf.float32, (None, 4, 3, 3), "x"), 2, "NCHW"),
    )
    opened = open_here(path)
    expected = np.moveaxis(tf.nn.depth_to_space(np.moveaxis(sample, 1, -1), 2), -1, 1)
    assert_close(run_original(opened, {"x": sample}), expected)
    assert "channels-first ops transposed" in opened.reference


def test_a_padded_shortcut_does_not_crash_the_original(tmp_path):
    kernel, bias, sample = noise(1, 1, 4, 6), noise(6), noise(2, 8, 8, 4)

    def body(x):
        convolved = tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "VALID"), bias)
        return convolved + tf.pad(x, [[0, 0], [0, 0], [0, 0], [0, 2]])

    opened = open_here(write_saved_model(tmp_path, body, tf.TensorSpec(sample.shape)))
    assert_close(run_original(opened, {"x": sample}), body(sample))


def test_a_failure_names_its_node_and_not_a_stack(tmp_path):
    def build():
        tf.gather(WEIGHTS, v1.placeholder(tf.int32, (None,), "x"), name="rows")

    opened = open_here(write_graph(tmp_path, build))
    with pytest.raises(ValueError, match=r"^indices\[0\] = 9 is not in \[0, 4\) \(at 'rows'\)\.$"):
        opened.run_original(as_feeds(opened, {"x": np.int32([9])}))


def anchored():
    x = v1.placeholder(tf.float32, (None, 4), "x")
    anchors = tf.constant(WEIGHTS, name="anchors")
    y = tf.tanh(x @ anchors, "y")
    return {"x": x}, {"y": y, "anchors": anchors, "version": tf.constant(3, name="version")}


def test_stored_constants_are_outputs_of_a_frozen_graph(tmp_path):
    path = write_graph(tmp_path, anchored)
    assert "left out: 'version'" in open_here(path).graph.notes[0]
    model = partitioner.load(path, outputs=["y", "anchors", "version"])
    plan = partitioner.Plan.from_cuts(model, ["version", "matmul"])
    assert_close(split_and_run(model, plan, X, tmp_path)[1], [np.tanh(X @ WEIGHTS), WEIGHTS, 3])


def test_stored_constants_are_outputs_of_a_saved_model(tmp_path):
    opened = open_here(write_v1_saved_model(tmp_path, anchored))
    expected = {"y": np.tanh(X @ WEIGHTS), "anchors": WEIGHTS, "version": 3}
    assert_close(run_pieces(opened, {"x": X}), expected)
    assert_close(run_original(opened, {"x": X}), expected)
