import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import partitioner
from partitioner import Plan
from tests.support.models import (
    assert_close,
    node_per_stage,
    noise,
    open_here,
    refusal,
    split_and_run,
)

v1 = tf.compat.v1


@pytest.fixture
def old_control_flow():
    v1.disable_control_flow_v2()
    yield
    v1.enable_control_flow_v2()


def frozen(tmp_path, sample, body, *, shape=None, text=False):
    """Write a graph, and return its path and its result on `sample`."""
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = v1.placeholder(tf.float32, shape or (None, *sample.shape[1:]), name="x")
        expected = session.run(tf.identity(body(x), name="y"), {x: sample})
    tf.io.write_graph(graph, str(tmp_path), "graph", as_text=text)
    return tmp_path / "graph", expected


def check(path, sample, expected, tmp_path, target=None, **options):
    model = partitioner.load(path, **options)
    manifest, outputs = split_and_run(model, node_per_stage(model.graph, target), sample, tmp_path)
    assert_close(outputs, expected)
    return model.graph, manifest


@pytest.mark.parametrize(
    ("text", "target"), [(False, "litert"), (True, "xla"), (False, "onnxruntime")]
)
def test_constants_travel_with_each_of_their_users(text, target, tmp_path):
    def body(x):
        weights = tf.transpose(tf.constant(noise(4, 4))) * 0.5
        return tf.matmul(tf.tanh(tf.matmul(x, weights)), weights)

    path, expected = frozen(tmp_path, noise(3, 4), body, text=text)
    graph, manifest = check(path, noise(3, 4), expected, tmp_path, target)
    assert [node.op for node in graph.nodes] == ["Input", "MatMul", "Tanh", "MatMul", "Identity"]
    assert graph.by_id["MatMul"].flops == 2 * 4 * 4
    assert all(len(stage["inputs"]) == 1 for stage in manifest["stages"])


def test_a_control_dependency_crosses_and_still_guards(tmp_path):
    def body(x):
        with tf.control_dependencies(
            [tf.raw_ops.Assert(condition=tf.reduce_min(x) > -99, data=[x])]
        ):
            return x * 2

    path, expected = frozen(tmp_path, noise(3, 4), body)
    _, manifest = check(path, noise(3, 4), expected, tmp_path)
    assert manifest["tensors"]["^Assert"]["kind"] == "control"
    assert (
        "assertion failed"
        in refusal(partitioner.run, tmp_path / "bundle", np.full((1, 4), -100.0)).detail
    )


def branching(x):
    x = tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: x - 1)
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y) + x), (0, x + 1))[1]


def test_old_control_flow_stays_whole(tmp_path, old_control_flow):
    path, expected = frozen(tmp_path, noise(3, 4), branching)
    graph, _ = check(path, noise(3, 4), expected, tmp_path)
    ops = [node.op for node in graph.nodes]
    assert ops.count("ControlFlow") == 2
    assert not {"Switch", "Merge", "Enter", "Exit"} & set(ops)


def test_functional_control_flow_takes_its_functions_along(tmp_path):
    path, expected = frozen(tmp_path, noise(3, 4), branching)
    check(path, noise(3, 4), expected, tmp_path, outputs=["y"])


def test_channels_first_runs_on_any_cpu_target(tmp_path):
    sample, kernel, scale = noise(2, 3, 8, 8), noise(3, 3, 3, 4), noise(4) ** 2

    def body(x, layout):
        x = tf.nn.conv2d(x, kernel, 2, "SAME", data_format=layout)
        x = tf.nn.bias_add(x, scale, data_format=layout)
        x = v1.nn.fused_batch_norm(x, *[scale] * 4, data_format=layout, is_training=False)[0]
        return tf.nn.depth_to_space(tf.nn.max_pool2d(x, 2, 1, "VALID", layout), 2, layout)

    expected = np.moveaxis(body(np.moveaxis(sample, 1, -1), "NHWC"), -1, 1)
    with tf.Graph().as_default() as graph:
        body(v1.placeholder(tf.float32, (None, 3, 8, 8)), "NCHW")
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    model = partitioner.load(tmp_path / "graph.pb")
    plan = Plan.balanced(model, 2, ["litert", "tf"])
    assert_close(split_and_run(model, plan, sample, tmp_path)[1], expected)
    assert "channels-first" in model.graph.repairs[0]


def test_unknown_dimensions_are_asked_for_and_stay_dynamic(tmp_path):
    def body(x):
        return tf.reshape(tf.nn.relu(x), [tf.shape(x)[0], -1])

    path, expected = frozen(tmp_path, noise(2, 5, 7), body, shape=(None, None, None))
    assert refusal(partitioner.split, path, None, tmp_path / "out").code == "shape_needed"
    graph, _ = check(path, noise(2, 5, 7), expected, tmp_path, input_shapes={"x": (1, 3, 3)})
    assert graph.tensors["y"].example == (1, 9)


@pytest.mark.parametrize(
    "reach",
    [
        lambda x, path: tf.io.write_file(path, "written"),
        lambda x, path: tf.io.read_file(path),
        lambda x, path: tf.numpy_function(print, [x], [], stateful=False),
        lambda x, path: tf.function(lambda: (tf.io.write_file(path, "written"), 1)[1])(),
    ],
)
def test_file_and_python_ops_are_shown_and_never_run(reach, tmp_path):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, (None, 4))
        reach(x, str(tmp_path / "witness"))
        with tf.control_dependencies([graph.get_operations()[-1]]):
            tf.reshape(x, [-1])
    tf.io.write_graph(graph, str(tmp_path), "graph.pb", as_text=False)
    opened = open_here(tmp_path / "graph.pb").graph
    assert [blocker.code for blocker in opened.blockers] == ["forbidden_op"]
    assert set(opened.blockers[0].nodes) <= set(opened.by_id)
    assert not (tmp_path / "witness").exists()


def test_a_saved_model_offers_its_signatures_from_a_folder_or_a_zip(tmp_path):
    module = tf.Module()
    module.table, module.weights = tf.Variable(noise(5, 4)), tf.Variable(noise(4, 2))
    embed = tf.function(lambda ids: {"rows": tf.gather(module.table, ids) * 2})
    score = tf.function(lambda x: {"score": tf.nn.relu(x @ module.weights)})
    signatures = {
        "embed": embed.get_concrete_function(tf.TensorSpec((None, 3), tf.int32)),
        "serving_default": score.get_concrete_function(tf.TensorSpec((None, 4))),
    }
    tf.saved_model.save(module, str(tmp_path / "saved"), signatures)
    folder = (tmp_path / "saved").rename(tmp_path / "saved [1]")
    graph, _ = check(folder, noise(3, 4), score(noise(3, 4)), tmp_path)
    assert graph.signatures == ("embed", "serving_default")
    assert [port.name for port in (*graph.inputs, *graph.outputs)] == ["x", "score"]
    archive, ids = (
        shutil.make_archive(tmp_path / "m", "zip", tmp_path, folder.name),
        np.int32([[4, 0, 2]]),
    )
    graph, _ = check(archive, ids, embed(ids), tmp_path, signature="embed")
    assert [node.attrs["vocabulary"] for node in graph.nodes if node.op == "GatherV2"] == [5]
    assert "'embed', 'serving_default'" in refusal(open_here, folder, signature="nope").detail
    shutil.rmtree(folder / "variables")
    assert "variables folder" in refusal(open_here, folder).detail


def test_a_saved_model_with_a_loop_over_variables(tmp_path):
    original = keras.Sequential([keras.Input((5, 3)), keras.layers.GRU(4), keras.layers.Dense(2)])
    original.export(str(tmp_path / "saved"), verbose=False)
    check(tmp_path / "saved", noise(2, 5, 3), original(noise(2, 5, 3)), tmp_path)


@pytest.mark.parametrize("resource", [True, False])
def test_a_tensorflow_1_saved_model(resource, tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 4))
        y = tf.tanh(x @ v1.get_variable("w", (4, 2), use_resource=resource))
        session.run(v1.global_variables_initializer())
        expected = session.run(y, {x: noise(3, 4)})
        v1.saved_model.simple_save(session, str(tmp_path / "saved"), {"x": x}, {"y": y})
    check(tmp_path / "saved", noise(3, 4), expected, tmp_path)
