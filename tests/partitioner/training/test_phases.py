"""The passes that are cut from one graph, against a plain tape."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from partitioner.training.phases import Phases
from tests.support.models import noise


def embedded(x):
    return x * layers.Embedding(2, 4)(keras.ops.cast(x[..., 0] > 0, "int32"))


def branching(x):
    choose = layers.Lambda(
        lambda y: tf.cond(tf.reduce_sum(y) > 0, lambda: y * y, lambda: tf.exp(y)),
        output_shape=(3, 4),
    )
    return choose(layers.Dense(4)(x))


def normalised(x):
    y = layers.Dropout(0.5, seed=1)(layers.Dense(4, activation="gelu")(x))
    return layers.LayerNormalization()(layers.BatchNormalization()(y))


BODIES = {
    "normalised": normalised,
    "attention": lambda x: layers.MultiHeadAttention(2, 2)(x, x),
    "loop": lambda x: layers.LSTM(4, return_sequences=True, dropout=0.2, seed=1)(x),
    "embedded": embedded,
    "branching": branching,
}


@pytest.mark.parametrize("name", BODIES)
def test_gradients_and_state_are_a_tapes_whether_or_not_the_weights_are_put_off(name):
    x = keras.Input((3, 4))
    model = keras.Model(x, layers.Dense(2)(BODIES[name](x)))
    weights = [weight.value for weight in model.trainable_weights]
    sums = [tf.Variable(tf.zeros_like(weight)) for weight in weights]

    def forward(batch):
        with tf.GradientTape() as tape:
            tape.watch(batch)
            y = model(batch[0], training=True)

        def backward(incoming):
            upstream, gradients = tape.gradient([y], [batch, weights], incoming)
            for total, gradient in zip(sums, gradients, strict=True):
                total.assign_add(tf.convert_to_tensor(gradient))
            return upstream

        return [y], [y], backward

    def outcome(results):
        found = [np.array(value) for value in (*results, *sums, *model.variables)]
        for variable, value in start:
            variable.assign(value)
        return found

    start = [(variable, variable.numpy()) for variable in (*sums, *model.variables)]
    batches = [[tf.constant(noise(rows, 3, 4, seed=rows))] for rows in (2, 3, 4)]
    wanted = []
    for batch in batches:
        results, _, backward = forward(batch)
        wanted += [*results, *backward(results)]
    wanted = outcome(wanted)

    phases, found = Phases(forward), []
    passes = [phases.forward(batch) for batch in batches]
    for number, (results, kept) in enumerate(passes):
        found += [*results, *(kept.backward_to_inputs if number else kept.backward)(results)]
    for _, kept in passes[1:]:
        kept.backward_to_weights()
    for ours, theirs in zip(outcome(found), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=1e-5)
