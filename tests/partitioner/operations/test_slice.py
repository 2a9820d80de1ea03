import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import partitioner
from tests.support.models import assert_close, noise, padded_tokens, randomise, refusal


def dense():
    x = keras.Input((7,))
    big = layers.Dense(7, activation="softmax", name="big", kernel_regularizer="l2")
    return keras.Model(x, big(big(layers.Dense(7, name="first")(x)))), noise(4, 7)


def masked_einsum():
    x = keras.Input((6,), dtype="int32")
    y = layers.Embedding(10, 5, mask_zero=True, name="first")(x)
    y = layers.Dense(7, name="other")(y)
    y = layers.EinsumDense("btd,de->bte", (6, 8), "relu", "te", name="big")(y)
    return keras.Model(x, y), padded_tokens()


def matmul():
    x = keras.Input((5, 5))
    product = keras.src.ops.numpy.Matmul(name="big")(layers.Dense(5, name="first")(x), x)
    return keras.Model(x, product), noise(2, 5, 5)


def output_and_gradients(model, x):
    with tf.GradientTape() as tape:
        y = model(x)
        loss = tf.reduce_sum(y * noise(*y.shape)) + sum(model.losses)
    gradients = tape.gradient(loss, model.trainable_weights)
    named = zip(model.trainable_weights, gradients, strict=True)
    return y, {weight.path: tf.convert_to_tensor(own).numpy() for weight, own in named}


@pytest.mark.slow
@pytest.mark.parametrize("by", ["columns", "inner"])
@pytest.mark.parametrize("build", [dense, masked_einsum, matmul])
def test_outputs_and_gradients_equal_the_originals(build, by, tmp_path):
    model, x = build()
    result = partitioner.slice_layer(randomise(model), "big", tmp_path / "s.keras", parts=3, by=by)
    assert result["parts"] == ["big_part1", "big_part2", "big_part3"]
    expected, wanted = output_and_gradients(model, x)
    actual, found = output_and_gradients(keras.saving.load_model(tmp_path / "s.keras"), x)
    assert_close(actual, expected)
    for path, gradient in wanted.items():
        pieces = [
            own
            for key, own in found.items()
            if key.replace(key[3:9], "", key[3:8] == "_part") == path
        ]
        assert_close(np.concatenate(pieces, -1 if by == "columns" else 0), gradient)


def test_a_layer_that_fits_nowhere_fits_in_parts_and_trains(tmp_path):
    x = keras.Input((500,))
    model = keras.Model(x, layers.Dense(500, name="big")(layers.ReLU()(layers.Identity()(x))))
    small = "tf,memory=600KB"
    assert "sliced" in refusal(partitioner.auto_split, model, 2, small).detail
    partitioner.slice_layer(model, "big", tmp_path / "s.keras")
    sliced = partitioner.load(tmp_path / "s.keras")
    plan = partitioner.auto_split(sliced, 2, small).plan
    assert [sum("part" in node for node in stage.nodes) for stage in plan.stages] == [1, 1]
    data, fit = (noise(8, 500), noise(8, 500, seed=1)), {"batch_size": 8, "shuffle": False}
    options = {"optimizer": "sgd", "loss": "mse"}
    partitioner.train(
        sliced, plan, data, tmp_path / "t.keras", learning_rate=0.01, **options, **fit
    )
    model.compile(**options)
    model.fit(*data, verbose=0, **fit)
    assert_close(keras.saving.load_model(tmp_path / "t.keras")(data[0]), model(data[0]))


@pytest.mark.parametrize(
    ("node", "parts", "advice"), [("flatten", 2, "Dense"), ("classes", 11, "2 to 10 parts")]
)
def test_what_cannot_be_sliced_is_refused(zoo, tmp_path, node, parts, advice):
    error = refusal(partitioner.slice_layer, zoo("fc"), node, tmp_path / "s.keras", parts=parts)
    assert advice in error.detail
    assert not list(tmp_path.iterdir())


def test_a_model_that_stays_random_is_told_so(tmp_path):
    x = keras.Input((64,))
    dropped = keras.layers.Dropout(0.5, name="always")(x, training=True)
    model = keras.Model(x, keras.layers.Dense(8, name="wide")(dropped))
    error = refusal(partitioner.slice_layer, model, "wide", tmp_path / "sliced.keras")
    assert "'always' draws random numbers" in error.detail
