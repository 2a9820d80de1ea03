"""What makes reading quick leaves Keras' layers and variables as Keras makes them."""

import gc
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from partitioner.formats.keras.shortcuts import keras_shortcuts, signature
from tests.support.models import noise, open_here, randomise, refusal

MAKERS = {
    "convolution": lambda: layers.Conv1D(2, 3, activation="relu", kernel_regularizer="l2"),
    "frozen": lambda: layers.BatchNormalization(trainable=False),
    "wrapper": lambda: layers.Bidirectional(layers.GRU(2, dropout=0.1, seed=1)),
}


def state_of(layer):
    return [
        (
            type(inner),
            sorted(vars(inner)),
            sorted(inner._trackable_children()),
            [(weight.path, weight.shape, weight.trainable) for weight in inner.variables],
            inner._call_signature,
            inner.get_build_config(),
        )
        for inner in layer._flatten_layers()
    ]


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_layer_is_the_one_that_keras_makes(make):
    def called():
        keras.backend.clear_session(free_memory=False)
        (layer := make())(keras.Input((5, 4)))
        return layer

    plain = called()
    with keras_shortcuts():
        quick = called()
    assert state_of(quick) == state_of(plain)
    assert quick.get_config() == plain.get_config()
    for function in (quick.call, quick.build, type(quick).__init__, keras.activations.relu):
        assert signature(function) == inspect.signature(function)


def test_keras_is_left_as_it_was_after_a_failure(tmp_path):
    (tmp_path / "model.json").write_text('{"class_name": "Sequential", "config": {"layers": []}}')
    before = keras.Layer.__setattr__, tf.is_tensor, gc.get_threshold()
    assert refusal(open_here, tmp_path / "model.json").code == "corrupt_file"
    assert (keras.Layer.__setattr__, tf.is_tensor, gc.get_threshold()) == before


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_weight_that_a_traced_function_is_the_first_to_use_learns(name, tmp_path):
    model = randomise(keras.Sequential([keras.Input((4,)), layers.Dense(3, name="dense")]))
    model.save(tmp_path / name)
    read, sample = open_here(tmp_path / name).layers_by_node["dense"], noise(2, 4)

    @tf.function(autograph=False)
    def step(layer):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(sample) ** 2)
        layer.kernel.assign_sub(0.1 * tape.gradient(loss, layer.kernel))

    first = np.array(read.kernel)
    for layer in (model.layers[0], read):
        step(layer)
    assert not np.array_equal(first, read.kernel)
    np.testing.assert_array_equal(read.kernel, model.layers[0].kernel)
