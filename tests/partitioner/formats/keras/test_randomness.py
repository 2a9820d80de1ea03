"""A node is marked random exactly where two runs of Keras' own model differ."""

import keras
import numpy as np
import pytest
from keras import layers

from tests.support.custom_layers import Block, Sampling
from tests.support.models import CUSTOM, noise, open_here


def always(layer):
    return lambda x: layer(x, training=True)


def model_of(step, shape):
    x = keras.Input(shape)
    return keras.Model(x, step(x))


def wrapped_model():
    return layers.TimeDistributed(model_of(always(layers.Dropout(0.5)), (8,)))


STEPS = {
    "dropout": (False, lambda: layers.Dropout(0.5)),
    "forced dropout": (True, lambda: always(layers.Dropout(0.5))),
    "rate 0": (False, lambda: always(layers.Dropout(0.0))),
    "noise of 0": (False, lambda: always(layers.GaussianNoise(0.0))),
    "forced nested model": (True, lambda: always(model_of(layers.GaussianNoise(1.0), (4, 8)))),
    "forced wrapper": (True, lambda: always(layers.TimeDistributed(layers.Dropout(0.5)))),
    "wrapped model": (True, wrapped_model),
    "recurrent dropout": (True, lambda: always(layers.LSTM(8, recurrent_dropout=0.5))),
    "both directions": (True, lambda: always(layers.Bidirectional(layers.GRU(8, dropout=0.5)))),
    "forced plain LSTM": (False, lambda: always(layers.LSTM(8))),
    "attention": (
        True,
        lambda: lambda x: layers.MultiHeadAttention(2, 4, dropout=0.5)(x, x, training=True),
    ),
    "forced augmentation": (True, lambda: always(layers.RandomContrast(0.5))),
    "sampling": (True, Sampling),
    "custom block": (False, Block),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_mark_matches_what_keras_does(name, tmp_path):
    is_random, make = STEPS[name]
    model, sample = model_of(make(), (4, 8)), noise(3, 4, 8)
    model.save(tmp_path / "model.keras")
    opened = open_here(tmp_path / "model.keras", modules=(CUSTOM,))
    first, second = (np.array(model(sample, training=False)) for _ in range(2))
    assert (not np.array_equal(first, second)) == is_random
    assert [node.attrs.get("random", False) for node in opened.graph.operations] == [is_random]
