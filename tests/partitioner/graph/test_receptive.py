import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import partitioner
from tests.support.models import SHARED, needs_shared, open_here

V1 = tf.compat.v1


class KerasOps:
    """The test networks are written once, over these operations or TensorFlow's."""

    def build(self, network, size, folder):
        x = keras.Input((*size, 1))
        keras.Model(x, layers.ReLU(name="out")(network(self, x))).save(folder / "m.keras")
        return folder / "m.keras"

    def conv(self, x, size, stride, padding="valid", dilation=1):
        return layers.Conv2D(1, size, stride, padding, dilation_rate=dilation)(x)

    def pool(self, x, size, stride):
        return layers.MaxPooling2D(size, stride)(x)

    def pad(self, x, before, after=0):
        return layers.ZeroPadding2D(((before, after), (before, after)))(x)

    def dropout(self, x):
        return layers.Dropout(0.5)(x)

    def guarded(self, x):
        return x

    def add(self, a, b):
        return layers.Add()([a, b])


class GraphOps:
    def build(self, network, size, folder):
        with tf.Graph().as_default() as graph:
            tf.nn.relu(network(self, V1.placeholder("float32", (1, *size, 1))), name="out")
        (folder / "m.pb").write_bytes(graph.as_graph_def().SerializeToString())
        return folder / "m.pb"

    def conv(self, x, size, stride, padding="valid", dilation=1):
        kernel = tf.constant(np.ones((*np.broadcast_to(size, 2), 1, 1), "float32"))
        if dilation > 1:
            return tf.nn.atrous_conv2d(x, kernel, dilation, padding.upper())
        return tf.nn.conv2d(x, kernel, stride, padding.upper())

    def pool(self, x, size, stride):
        return tf.nn.max_pool2d(x, size, stride, "VALID")

    def pad(self, x, before, after=0):
        return tf.pad(x, [[0, 0], [before, after], [before, after], [0, 0]])

    def dropout(self, x):
        return tf.nn.dropout(x, 0.5)

    def guarded(self, x):
        with tf.control_dependencies([tf.Assert(tf.size(x) > 0, ["empty"])]):
            return tf.identity(x)

    def add(self, a, b):
        return tf.add(a, b, name="add")


def one(o, x, last=lambda y: y):
    return o.add(o.conv(x, 1, 4), last(o.conv(o.conv(o.pad(x, 1), 3, 2), 1, 2)))


def four(o, x, padding="valid"):
    return o.add(o.conv(x, 1, 4, padding), o.conv(o.conv(x, 3, 2, "same"), 1, 2, padding))


def eight(o, x):
    h = one(o, x)
    return o.add(o.conv(h, 1, 2), o.conv(o.pad(h, 1), 3, 2))


def nine(o, x):
    h = four(o, x, "same")
    return o.add(o.conv(h, 1, 2, "same"), o.conv(h, 3, 2, "same"))


ANY = (None, None)
# The networks of google-research/receptive_field's tests, and what they must give.
CASES = {
    "1": (one, ANY, ([3, 3], [4, 4], [1, 1])),
    "2": (
        lambda o, x: o.add(o.conv(x, 1, 4), o.pool(o.pool(o.pad(x, 1), 3, 2), 1, 2)),
        ANY,
        ([3, 3], [4, 4], [1, 1]),
    ),
    "3": (
        lambda o, x: o.add(o.conv(o.pad(x, 2, 1), 5, 2), o.conv(o.conv(x, 3, 1), 3, 1)),
        ANY,
        "strides",
    ),
    "4": (four, ANY, ([3, 3], [4, 4], [None, None])),
    "4 at 9": (four, (9, 9), ([3, 3], [4, 4], [1, 1])),
    "4 at 8": (four, (8, 8), "centres"),
    "5": (lambda o, x: o.conv(o.conv(x, (3, 5), 2), (3, 1), 2), ANY, ([7, 5], [4, 4], [0, 0])),
    "6": (lambda o, x: one(o, x, o.dropout), ANY, ([3, 3], [4, 4], [1, 1])),
    "7": (lambda o, x: one(o, o.guarded(x)), (8, 8), ([3, 3], [4, 4], [1, 1])),
    "8": (eight, ANY, ([11, 11], [8, 8], [5, 5])),
    "9": (nine, (17, 17), ([11, 11], [8, 8], [5, 5])),
    "dilated": (
        lambda o, x: o.conv(o.conv(x, 3, 2), 3, 1, "same", 3),
        (21, 21),
        ([15, 15], [2, 2], [6, 6]),
    ),
}


def fields_of(path):
    return {n["id"]: n["receptive_field"] for n in open_here(path).graph.to_dict()["nodes"]}


@pytest.mark.parametrize("ops", [KerasOps(), GraphOps()], ids=["keras", "tfgraph"])
@pytest.mark.parametrize("case", CASES)
def test_the_published_networks(ops, case, tmp_path):
    network, size, expected = CASES[case]
    fields = fields_of(ops.build(network, size, tmp_path))
    conflicts = {key: own["conflict"] for key, own in fields.items() if own and own["conflict"]}
    if isinstance(expected, str):
        ((node, conflict),) = conflicts.items()
        assert node.startswith("add")
        assert expected in conflict
    else:
        assert not conflicts
        assert tuple(fields["out"][key] for key in ("size", "stride", "padding")) == expected


@pytest.mark.parametrize("seed", range(8))
def test_the_field_is_where_the_gradient_is_not_zero(seed, tmp_path):
    random = np.random.default_rng(seed)
    y = x = keras.Input((150 + seed, 161, 1))
    for _ in range(3):
        size, strides = (random.integers(1, top, 2).tolist() for top in (5, 3))
        padding, ones = str(random.choice(["same", "valid"])), {"kernel_initializer": "ones"}
        y = layers.ZeroPadding2D(random.integers(0, 3, (2, 2)).tolist())(y)
        y = layers.Conv2D(1, size, padding=padding, dilation_rate=strides, **ones)(y)
        y = layers.AveragePooling2D(size[::-1], strides, padding)(layers.Cropping2D(1)(y))
    model = keras.Model(x, layers.Identity(name="out")(y))
    model.save(tmp_path / "m.keras")
    field, unit = fields_of(tmp_path / "m.keras")["out"], [n // 2 for n in y.shape[1:3]]
    image = tf.ones((1, *x.shape[1:]))
    with tf.GradientTape() as tape:
        tape.watch(image)
        value = model(image)[0, unit[0], unit[1], 0]
    for axis, seen in enumerate(np.nonzero(tape.gradient(value, image)[0, ..., 0])):
        first = unit[axis] * field["stride"][axis] - field["padding"][axis]
        assert (seen.min(), seen.max()) == (first, first + field["size"][axis] - 1)


def test_what_is_not_known_is_not_guessed(tmp_path):
    x = keras.Input((8, 8, 2))
    y = layers.Conv2D(2, 3)(x)
    gate = layers.Reshape((1, 1, 2))(layers.GlobalAveragePooling2D(name="pool")(y))
    y = layers.UpSampling2D(name="up")(layers.Multiply(name="gated")([y, gate]))
    keras.Model(x, layers.Conv2D(1, 3, name="after")(y)).save(tmp_path / "m.keras")
    fields = fields_of(tmp_path / "m.keras")
    assert (fields["gated"]["size"], fields["gated"]["whole_input"]) == ([3, 3], True)
    assert fields["pool"] is fields["up"] is fields["after"] is None


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("is_sample", [True, pytest.param(False, marks=pytest.mark.wide)])
def test_the_published_table_of_keras_applications(is_sample):
    rows = json.loads((SHARED / "analysis/receptive-field.json").read_text())["keras_rows"]
    rows = [
        row for row in rows if (row["application"] in ("InceptionV3", "MobileNet")) == is_sample
    ]
    assert rows
    for name in dict.fromkeys(row["application"] for row in rows):
        options = {"include_top": False, "weights": None, "input_shape": (224, 224, 3)}
        built = getattr(keras.applications, name)(**options)
        nodes = {n["id"]: n for n in partitioner.load(built).graph.to_dict()["nodes"]}
        for row in (row for row in rows if row["application"] == name):
            field = nodes[row["layer"]]["receptive_field"]
            assert [field[key][0] for key in ("size", "stride", "padding")] == row["expected"], row
