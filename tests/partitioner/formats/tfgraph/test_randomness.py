import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import function

from tests.support.models import noise, open_here
from tests.support.tfgraphs import run_original, v1, write_graph, write_saved_model


def uniform():
    return tf.random.uniform((8,))


def pool(**options):
    image = noise(1, 40, 40, 1)
    return tf.raw_ops.FractionalMaxPool(value=image, pooling_ratio=[1, 1.4, 1.4, 1], **options)[0]


def loop(step):
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y + step()), (0, tf.zeros(8)))[1]


def seeded():
    return tf.random.stateless_normal((8,), (1, 2))


DRAWING = {
    "uniform": uniform,
    "truncated": lambda: tf.random.truncated_normal((8,)),
    "parameterized": lambda: tf.raw_ops.ParameterizedTruncatedNormal(
        shape=(8,), means=0.0, stdevs=1.0, minvals=-1.0, maxvals=1.0
    ),
    "categorical": lambda: tf.random.categorical(tf.zeros((1, 9)), 30),
    "shuffle": lambda: tf.random.shuffle(tf.range(30)),
    "fractional pool": pool,
    "call": lambda: tf.function(uniform)(),
    "nested call": lambda: tf.function(lambda: tf.function(uniform)() * 2)(),
    "call by name": lambda: function.Defun()(uniform)(),
    "loop": lambda: loop(uniform),
    "branch": lambda: tf.cond(tf.constant(True), uniform, lambda: tf.zeros(8)),
}
FIXED = {
    "stateless": seeded,
    "stateless in a loop": lambda: loop(seeded),
    "index shuffle": lambda: tf.random.experimental.index_shuffle(tf.range(8), (1, 2), 7),
    "seeded pool": lambda: pool(deterministic=True, seed=1),
}


def flagged_and_varying(path):
    """Whether a node is marked as random, and whether two runs really differ."""
    opened = open_here(path)
    assert not opened.graph.blockers
    first, second = (run_original(opened, {"x": np.float32(1)})["y"] for _ in range(2))
    flagged = any(node.attrs.get("random") for node in opened.graph.nodes)
    return flagged, not np.array_equal(first, second)


@pytest.fixture(autouse=True)
def no_global_seed():
    tf.random.set_seed(None)


@pytest.mark.parametrize("name", [*DRAWING, *FIXED])
def test_a_node_is_marked_random_if_two_runs_differ(name, tmp_path):
    def build():
        values = tf.cast((DRAWING | FIXED)[name](), tf.float32)
        tf.multiply(v1.placeholder(tf.float32, (), "x"), values, "y")

    path = write_graph(tmp_path, build)
    assert flagged_and_varying(path) == (name in DRAWING, name in DRAWING)


@pytest.mark.parametrize("name", ["nested call", "loop"])
def test_freezing_a_saved_model_keeps_its_noise(name, tmp_path):
    path = write_saved_model(tmp_path, lambda x: {"y": x * DRAWING[name]()}, tf.TensorSpec(()))
    assert flagged_and_varying(path) == (True, True)
