import numpy as np
import pytest
import tensorflow as tf

import partitioner
from tests.support.models import assert_close, noise, open_here, refusal, split_and_run
from tests.support.tfgraphs import (
    run_original,
    run_pieces,
    v1,
    write_graph,
    write_saved_model,
    write_v1_saved_model,
)

KERNEL = noise(3, 3, 2, 4)
SAMPLES = {"x": noise(3, 4), "scale": np.float32(0.25), "flip": np.True_}
SCALED = np.tanh(SAMPLES["x"]) * -0.25


def convolve(x):
    return tf.nn.conv2d(x, KERNEL, 1, "SAME", name="conv")


@pytest.mark.parametrize("kind", ["placeholder", "inner node", "saved model"])
@pytest.mark.parametrize("shape", [(1, 8, 8, 3), (1, 8)])
def test_a_wrong_shape_is_not_called_a_corrupt_file(kind, shape, tmp_path):
    if kind == "saved model":
        path = write_saved_model(tmp_path, lambda x: convolve(x), tf.TensorSpec(None))
    elif kind == "placeholder":
        path = write_graph(tmp_path, lambda: convolve(v1.placeholder(tf.float32, name="x")))
    else:
        path = write_graph(
            tmp_path, lambda: convolve(tf.tanh(v1.placeholder(tf.float32), name="x"))
        )
    error = refusal(open_here, path, input_shapes={"x": shape})
    assert error.code == "shape_mismatch"
    assert f"x {shape}" in error.detail
    assert "'conv'" in error.detail
    assert "`input_shapes" in error.detail
    assert open_here(path, input_shapes={"x": (1, 8, 8, 2)}).graph.flops > 0


def test_a_graph_that_fails_with_any_shape_is_corrupt(tmp_path):
    path = write_graph(tmp_path, lambda: convolve(v1.placeholder(tf.float32, name="x")))
    graph_def = v1.GraphDef.FromString(path.read_bytes())
    del graph_def.node[-1].input[-1]
    path.write_bytes(graph_def.SerializeToString())
    assert refusal(open_here, path, input_shapes={"x": (1, 8, 8, 2)}).code == "corrupt_file"


def test_a_guessed_length_that_fails_is_called_a_guess(tmp_path):
    path = write_graph(
        tmp_path, lambda: v1.placeholder(tf.float32, (None, None), "x") @ noise(7, 2)
    )
    detail = refusal(open_here, path).detail
    assert "(1, 32) was a guess" in detail
    assert '`input_shapes={"x": [' in detail
    assert "Matrix size-incompatible" in detail
    assert open_here(path, input_shapes={"x": (1, 7)}).graph.flops == 2 * 7 * 2


def scaling(declare):
    x = v1.placeholder(tf.float32, (None, 4), "x")
    scale, flip = declare(1.0, "scale"), declare(False, "flip")
    scaled = tf.tanh(x) * scale
    y = tf.identity(tf.where(flip, -scaled, scaled), "y")
    return {"x": x, "scale": scale, "flip": flip}, {"y": y}


DECLARATIONS = {
    "unknown rank": lambda value, name: v1.placeholder(tf.constant(value).dtype, None, name),
    "scalar": lambda value, name: v1.placeholder(tf.constant(value).dtype, (), name),
    "default": lambda value, name: v1.placeholder_with_default(value, (), name),
    "default of unknown rank": lambda value, name: v1.placeholder_with_default(value, None, name),
}


def write_scaling(tmp_path, container, declaration):
    def build():
        inputs, outputs = scaling(DECLARATIONS[declaration])
        return ({"x": inputs["x"]} if container == "outside the signature" else inputs), outputs

    return (write_graph if container == "frozen" else write_v1_saved_model)(tmp_path, build)


@pytest.mark.parametrize("container", ["frozen", "in the signature", "outside the signature"])
@pytest.mark.parametrize("declaration", DECLARATIONS)
def test_a_scalar_input_is_declared_by_its_shape_or_a_sample(container, declaration, tmp_path):
    path = write_scaling(tmp_path, container, declaration)
    for options in ({"input_shapes": {"scale": (), "flip:0": ()}}, {"samples": SAMPLES}):
        opened = open_here(path, **options)
        graph = opened.graph
        shapes = {port.name: graph.tensors[port.tensor].shape for port in graph.inputs}
        assert shapes == {"x": (None, 4), "scale": (), "flip": ()}
        assert not graph.shapes_needed
        assert not any("scale" in note for note in graph.notes)
        assert_close(run_original(opened, SAMPLES), SCALED)
    assert_close(run_pieces(opened, SAMPLES), SCALED)


def test_scalars_cross_a_bundle(tmp_path):
    model = partitioner.load(write_scaling(tmp_path, "frozen", "unknown rank"), inputs=SAMPLES)
    plan = partitioner.Plan.from_cuts(model, ["mul"])
    assert_close(split_and_run(model, plan, SAMPLES, tmp_path)[1], SCALED)


def test_only_the_inputs_without_a_size_are_asked_for(tmp_path):
    graph = open_here(write_scaling(tmp_path, "frozen", "unknown rank")).graph
    assert graph.shapes_needed == ["scale", "flip"]


@pytest.mark.parametrize("container", ["frozen", "outside the signature"])
def test_a_default_that_stays_is_mentioned(container, tmp_path):
    opened = open_here(write_scaling(tmp_path, container, "default"))
    assert "default value is used for 'scale', 'flip'" in opened.graph.notes[0]
    assert_close(run_pieces(opened, SAMPLES), np.tanh(SAMPLES["x"]))


def test_an_inner_node_that_becomes_an_input_keeps_its_type(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, (None, 4), "x")
        tf.where(tf.greater(tf.reduce_sum(x), 0.0, "flip"), -x, x, "y")

    path = write_graph(tmp_path, build)
    opened = open_here(path, input_shapes={"flip": ()}, outputs=("y",))
    assert opened.graph.tensors["flip"].dtype == "bool"
    assert_close(run_pieces(opened, SAMPLES), -SAMPLES["x"])
