"""Keras 2 files against tf-keras, which wrote them."""

import inspect
import json

import h5py
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras import layers as old

from partitioner import Plan
from tests.support.models import (
    assert_close,
    node_per_stage,
    noise,
    open_here,
    padded_tokens,
    randomise,
    refusal,
    run_here,
)

VECTOR, SERIES, IMAGE, VOLUME = noise(3, 4), noise(3, 6, 4), noise(3, 8, 8, 4), noise(2, 4, 6, 6, 2)
TOKENS, BY_RANK = padded_tokens(), {"1D": SERIES, "2D": IMAGE, "3D": VOLUME}
WORDS = np.array([["a b"], ["b c"]], dtype=object)


def one(name, sample, *args, **kwargs):
    return name, (sample, lambda x: getattr(old, name)(*args, **kwargs)(x))


def two(name, *args, **kwargs):
    return name, (SERIES, lambda x: getattr(old, name)(*args, **kwargs)([x, old.Dense(4)(x)]))


def ranked(stem, *args, ranks=("1D", "2D", "3D"), **kwargs):
    return [one(stem.format(rank), BY_RANK[rank], *args, **kwargs) for rank in ranks]


LAYERS = dict(
    [
        one("Dense", SERIES, 3, activation="hard_sigmoid", kernel_regularizer="l2"),
        one("Activation", VECTOR, "hard_sigmoid"),
        one("ActivityRegularization", VECTOR, l1=0.1),
        one("EinsumDense", SERIES, "abc,cd->abd", (None, 3), bias_axes="d"),
        one("Embedding", TOKENS, 10, 3, input_length=6),
        one("LeakyReLU", VECTOR, 0.2),
        one("ReLU", VECTOR, 1.0, 0.1, 0.2),
        one("ThresholdedReLU", VECTOR, 0.5),
        one("PReLU", IMAGE, shared_axes=[1, 2]),
        one("Softmax", SERIES, axis=1),
        one("BatchNormalization", IMAGE, axis=1, scale=False),
        one("LayerNormalization", IMAGE, axis=[1, 2]),
        one("GroupNormalization", IMAGE, 2),
        one("Normalization", SERIES),
        one("Reshape", SERIES, (-1, 2)),
        one("Permute", SERIES, (2, 1)),
        one("RepeatVector", VECTOR, 2),
        one("Flatten", IMAGE, data_format="channels_first"),
        one("Rescaling", IMAGE, 0.5, 1),
        one("Resizing", IMAGE, 5, 11),
        one("CenterCrop", IMAGE, 4, 6),
        one("RandomCrop", IMAGE, 8, 8),
        one("RandomTranslation", IMAGE, 0.1, 0.1),
        one("CategoryEncoding", TOKENS, 10),
        one("Discretization", VECTOR, [-1.0, 0.0, 1.0]),
        one("Hashing", TOKENS, 5),
        one("IntegerLookup", TOKENS, vocabulary=[3, 5, 7]),
        one("StringLookup", WORDS, vocabulary=["a b"]),
        one("TextVectorization", WORDS, vocabulary=["a", "b"], output_sequence_length=3),
        *(
            one(name, IMAGE)
            for name in ("ELU", "UnitNormalization", "Identity", "RandomFlip", "Masking")
        ),
        *(
            one(name, IMAGE, 0.2)
            for name in ("Dropout", "GaussianNoise", "GaussianDropout", "AlphaDropout")
        ),
        *(
            one(f"Random{name}", IMAGE, 0.2)
            for name in ("Rotation", "Zoom", "Contrast", "Brightness", "Height", "Width")
        ),
        *ranked("Conv{}", 4, 3, strides=2, padding="same"),
        *ranked("Conv{}Transpose", 3, 3, strides=2),
        *ranked("SeparableConv{}", 3, 3, depth_multiplier=2, ranks=("1D", "2D")),
        *ranked("DepthwiseConv{}", 3, dilation_rate=2, ranks=("1D", "2D")),
        *ranked("LocallyConnected{}", 3, 3, strides=2, activation="relu", ranks=("1D", "2D")),
        *ranked("MaxPooling{}", 3, padding="same"),
        *ranked("AveragePooling{}", 3, strides=2, padding="same"),
        *ranked("GlobalMaxPooling{}"),
        *ranked("GlobalAveragePooling{}", keepdims=True),
        *ranked("ZeroPadding{}", 2),
        *ranked("Cropping{}", 1),
        *ranked("UpSampling{}", 2),
        *ranked("SpatialDropout{}", 0.2),
        *(two(name) for name in ("Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum")),
        two("Concatenate", axis=1),
        two("Dot", axes=2, normalize=True),
        two("Attention", use_scale=True, score_mode="concat"),
        two("AdditiveAttention"),
        one("SimpleRNN", SERIES, 3, go_backwards=True),
        one("LSTM", SERIES, 3, recurrent_activation="hard_sigmoid", return_state=True),
        one("GRU", SERIES, 3, reset_after=False, return_sequences=True),
        one("ConvLSTM1D", IMAGE, 2, 3),
        one("ConvLSTM2D", VOLUME, 2, 3, padding="same", return_sequences=True),
        one("ConvLSTM3D", noise(2, 2, 3, 3, 3, 2), 2, 2),
        (
            "RNN",
            (SERIES, lambda x: old.RNN([old.LSTMCell(3), old.GRUCell(2), old.SimpleRNNCell(2)])(x)),
        ),
        ("Bidirectional", (SERIES, lambda x: old.Bidirectional(old.GRU(2, return_state=True))(x))),
        ("TimeDistributed", (SERIES, lambda x: old.TimeDistributed(old.Dense(2))(x))),
        ("SpectralNormalization", (VECTOR, lambda x: old.SpectralNormalization(old.Dense(2))(x))),
        (
            "MultiHeadAttention",
            (SERIES, lambda x: old.MultiHeadAttention(2, 3)(x, old.Dense(5)(x))),
        ),
        ("HashedCrossing", (TOKENS[:, :1], lambda x: old.HashedCrossing(5)([x, x + 1]))),
    ]
)


def embedded(x):
    return old.Embedding(10, 4, mask_zero=True)(x)


def stacked_masked_rnns(x):
    y = old.Bidirectional(old.LSTM(2, return_sequences=True))(embedded(x))
    y = old.TimeDistributed(old.Dense(3))(old.GRU(3, return_sequences=True)(y))
    return old.LSTM(2)(y)


def masked_merges(x):
    y, plain = embedded(x), old.Embedding(10, 4)(x)
    merged = [old.Add()([y, plain]), old.Multiply()([y, y]), old.Concatenate()([y, plain])]
    return [*merged, *(old.GlobalAveragePooling1D()(z) for z in merged)]


def masked_transformer(x, dropout=0.0):
    y = embedded(x)
    for _ in range(2):
        attended = old.MultiHeadAttention(2, 2, dropout=dropout)(y, y, use_causal_mask=True)
        y = old.LayerNormalization()(old.Add()([y, attended]))
    return y, old.GlobalAveragePooling1D()(y)


def encoder_decoder(x):
    _, *state = old.LSTM(3, return_state=True)(x)
    return old.LSTM(3, return_sequences=True)(x, initial_state=state)


def nested_and_frozen(x):
    inner = tf_keras.Sequential([old.Dense(4, input_shape=(4,)), old.BatchNormalization()])
    y = tf_keras.Input((4,))
    frozen = old.BatchNormalization(trainable=False)
    base = tf_keras.Model(y, [old.BatchNormalization()(frozen(inner(y))), old.Dense(4)(y)])
    first, second = base(x)
    return old.Concatenate()([first, base(second)[0]])


def shape_arithmetic(x):
    batch, width = tf.shape(x)[0], tf.cast(tf.shape(x)[-1], tf.float32)
    heads = tf.transpose(tf.reshape(x, (batch, -1, 2, 2)), [0, 2, 1, 3])
    return tf.nn.softmax(tf.matmul(heads, heads, transpose_b=True) / tf.math.sqrt(width))


def with_activations(x):
    names = [n for n, f in vars(tf_keras.activations).items() if inspect.isfunction(f)]
    named = [name for name in names if name not in ("get", "serialize", "deserialize")]
    return [old.Activation(a)(x) for a in (*named, tf.nn.leaky_relu, tf.nn.softmax, tf.nn.relu6)]


PATTERNS = {
    "stacked masked RNNs": (TOKENS, stacked_masked_rnns),
    "masked merges": (TOKENS, masked_merges),
    "masked transformer": (TOKENS, masked_transformer),
    "masked transformer with dropout": (TOKENS, lambda x: masked_transformer(x, 0.1)),
    "initial state": (SERIES, encoder_decoder),
    "initial state and a mask": (TOKENS, lambda x: encoder_decoder(embedded(x))),
    "time major": (
        SERIES,
        lambda x: old.LSTM(2, time_major=True, return_sequences=True)(tf.transpose(x, [1, 0, 2])),
    ),
    "nested and frozen": (VECTOR, nested_and_frozen),
    "wrapped model": (
        SERIES,
        lambda x: old.TimeDistributed(
            tf_keras.Sequential(
                [old.Dense(3, activation="hard_sigmoid"), old.BatchNormalization(), old.Dense(2)]
            )
        )(x),
    ),
    "slashes": (VECTOR, lambda x: old.Dense(2, name="a/b")(old.Dense(3, name="a_b")(x))),
    "activations": (VECTOR, with_activations),
    "layer as activation": (VECTOR, lambda x: old.Dense(3, activation=old.LeakyReLU(0.3))(x)),
    "bilinear upsampling": (IMAGE, lambda x: old.UpSampling2D(2, interpolation="bilinear")(x)),
    "causal and grouped": (
        SERIES,
        lambda x: old.Conv1D(4, 2, padding="causal", dilation_rate=2, groups=2)(x),
    ),
    "operators": (
        VECTOR,
        lambda x: [2 - x * 3, x / [1.0, 2.0, 3.0, 4.0], -(x**2), abs(x) // 0.3, x > 0],
    ),
    "slicing": (
        IMAGE,
        lambda x: [x[:, 1:-1:2, None, 0], x[:, ::-1], tf.slice(x, [0, 1, 0, 0], [-1, 2, -1, 1])],
    ),
    "shape arithmetic": (SERIES, shape_arithmetic),
    "joining": (
        SERIES,
        lambda x: [
            tf.concat(tf.split(x, [1, -1], axis=2)[::-1], axis=-1),
            tf.stack(tf.unstack(x, axis=1), axis=2),
            tf.add_n([x, x]),
        ],
    ),
    "reductions": (
        SERIES,
        lambda x: [
            tf.reduce_mean(x, [1, 2], keepdims=True),
            tf.math.reduce_std(x, 1),
            tf.argmax(x, 2),
            tf.norm(x, axis=1),
            tf.math.l2_normalize(x, -1),
            tf.cumsum(x, 1, exclusive=True, reverse=True),
        ],
    ),
    "images": (
        IMAGE,
        lambda x: [
            tf.image.resize(x, (5, 11)),
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
            tf.pad(x, [[0, 0], [1, 2], [0, 0], [0, 0]], "REFLECT"),
            tf.pad(x, [[0, 0], [0, 0], [0, 0], [0, 3]]),
            tf.nn.bias_add(x, [1.0, 2.0, 3.0, 4.0]),
        ],
    ),
    "choosing": (
        SERIES,
        lambda x: [
            tf.where(x > 0, x, 0.1),
            tf.clip_by_value(x, -0.5, 0.5),
            tf.gather(x, [2, 0], axis=1),
            tf.one_hot(tf.cast(x * 2, tf.int32), 3),
            tf.tile(tf.squeeze(tf.expand_dims(x, 1), 1), [1, 2, 1]),
            tf.nn.gelu(x),
            tf.nn.swish(x),
        ],
    ),
}
CASES = {**LAYERS, **PATTERNS}


@pytest.fixture(autouse=True)
def tf_keras_as_tf_keras(monkeypatch):
    """A few of its layers reach their own package through `tf.keras`, which is Keras 3."""
    monkeypatch.setattr(tf.compat.v2, "keras", tf_keras)


def build(sample, body):
    tf_keras.backend.clear_session()
    x = tf_keras.Input(
        sample.shape[1:], dtype="string" if sample.dtype == object else sample.dtype.name
    )
    model = randomise(tf_keras.Model(x, body(x)))
    for layer in model.layers:
        layer.finalize_state()
    return model


def check(path, original, sample, folder):
    opened = open_here(path)
    assert opened.graph.blockers == ()
    outputs = run_here(opened, node_per_stage(opened.graph), sample, folder)
    assert_close(outputs, original(sample, training=False))
    return opened.graph


def edit_config(path, change):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config["config"]["layers"], config)
        file.attrs["model_config"] = json.dumps(config)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        *((name, ".h5") for name in CASES),
        *(
            pytest.param(name, ".keras", marks=[pytest.mark.wide] * (number % 3 > 0))
            for number, name in enumerate(CASES)
        ),
    ],
)
def test_stages_equal_tf_keras(name, suffix, tmp_path):
    sample, body = CASES[name]
    original = build(sample, body)
    # tf-keras cannot write lookup tables to HDF5.
    path = tmp_path / f"model{'.keras' if 'Lookup' in name or 'Text' in name else suffix}"
    original.save(path)
    check(path, original, sample, tmp_path)


def test_the_cases_cover_every_built_in_layer():
    classes = {
        c.__name__ for c in vars(old).values() if inspect.isclass(c) and issubclass(c, old.Layer)
    }
    abstract = {"Layer", "InputLayer", "Wrapper", "AbstractRNNCell"}
    inside_rnn = {"LSTMCell", "GRUCell", "SimpleRNNCell", "StackedRNNCells"}
    need_code = {"Lambda", "DenseFeatures"}
    assert classes - set(LAYERS) == abstract | inside_rnn | need_code


def test_repairs_are_listed_with_their_layers(tmp_path):
    original = build(
        SERIES, lambda x: old.LSTM(2, recurrent_activation="hard_sigmoid", name="rnn")(x)
    )
    original.save(tmp_path / "model.h5")
    repairs = check(tmp_path / "model.h5", original, SERIES, tmp_path).repairs
    assert "Kept Keras 2's definition of hard_sigmoid, in 'rnn'." in repairs
    assert any("time_major" in repair for repair in repairs)


@pytest.mark.parametrize("weights", ["weights.h5", "model.weights.h5"])
def test_architecture_json_with_a_weights_file(weights, tmp_path):
    original = build(VECTOR, nested_and_frozen)
    (tmp_path / "model.json").write_text(original.to_json(), "utf-8-sig")
    original.save_weights(tmp_path / weights)
    opened = open_here(tmp_path / "model.json", weights=tmp_path / weights)
    assert_close(run_here(opened, Plan.whole(opened.graph), VECTOR), original(VECTOR))
    assert open_here(tmp_path / "model.json").graph.blockers[0].code == "weights_needed"
    assert "architecture" in refusal(open_here, tmp_path / weights).detail
    build(VECTOR, lambda x: old.Dense(2)(x)).save_weights(tmp_path / weights)
    assert (
        refusal(open_here, tmp_path / "model.json", weights=tmp_path / weights).code
        == "weights_mismatch"
    )


def test_a_sequential_as_keras_2_0_wrote_it(tmp_path):
    original = randomise(
        tf_keras.Sequential([old.GRU(3, reset_after=False, input_shape=(6, 4)), old.Dense(2)])
    )
    original.save(tmp_path / "model.h5")

    def age(layers, config):
        del layers[1]["config"]["reset_after"]
        layers[2]["config"]["kernel_initializer"]["config"]["dtype"] = "float32"
        config["config"] = layers[1:]

    edit_config(tmp_path / "model.h5", age)
    check(tmp_path / "model.h5", original, SERIES, tmp_path)


def test_tensorflow_op_layers(tmp_path):
    def op_layer(op, inputs, attributes, constants):
        node = {
            "name": op,
            "op": op,
            "input": inputs,
            "attr": {"T": {"type": "DT_FLOAT"}, **attributes},
        }
        layer = tf_keras.src.engine.base_layer.TensorFlowOpLayer(node, op, constants)
        return lambda *tensors: layer(list(tensors))

    def body(x):
        integers = {"type": "DT_INT32"}
        masks = {
            "Index": integers,
            "begin_mask": {"i": "1"},
            "end_mask": {"i": "1"},
            "shrink_axis_mask": {"i": "2"},
        }
        limits = {1: np.int32([0, 2]), 2: np.int32([0, 3]), 3: np.int32([1, 1])}
        row = op_layer("StridedSlice", list("abcd"), masks, limits)(x)
        flipped = op_layer("Sub", list("ab"), {}, {0: np.float32(1)})(row)
        joined = op_layer(
            "ConcatV2", list("abc"), {"N": {"i": "2"}, "Tidx": integers}, {2: np.int32(1)}
        )(row, flipped)
        return op_layer(
            "Mean", list("ab"), {"keep_dims": {"b": True}, "Tidx": integers}, {1: np.int32(1)}
        )(joined), joined

    original = build(SERIES, body)
    original.save(tmp_path / "model.h5")
    check(tmp_path / "model.h5", original, SERIES, tmp_path)


@pytest.mark.parametrize(("name", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_layers_equal_tf_keras_conversion(name, gates, tmp_path):
    original = build(SERIES, lambda x: getattr(old, name)(3, name="rnn")(x))
    path = tmp_path / "model.h5"
    original.save(path)
    with h5py.File(path, "r+") as file:
        group = file["model_weights/rnn"]
        bias = group.attrs["weight_names"][2]
        del group[bias]
        group[bias] = noise(2 * gates * 3)
    original.load_weights(path)

    def to_cudnn(layers, _):
        layers[1].update(
            class_name=f"CuDNN{name}", config={"name": "rnn", "units": 3, "trainable": True}
        )

    edit_config(path, to_cudnn)
    check(path, original, SERIES, tmp_path)


def test_an_untranslatable_function_blocks_only_its_node(tmp_path):
    build(VECTOR, lambda x: old.Dense(2)(tf.math.lgamma(x))).save(tmp_path / "model.h5")
    graph = open_here(tmp_path / "model.h5").graph
    assert len(graph.nodes) == 3
    assert graph.blockers[0].nodes == ("tf.math.lgamma",)
    assert "SavedModel" in graph.blockers[0].detail
