"""Small models, each with a case that SMAUG computes wrongly when it is written plainly."""

import keras
from keras import layers

from tests.support.models import randomise


def chain(shape, *steps):
    y = x = keras.Input(shape)
    for step in steps:
        y = step(y)
    return randomise(keras.Model(x, y))


def branches(shape, make, joined=True):
    x = keras.Input(shape)
    parts = [make(3)(x), make(5)(x)]
    return randomise(keras.Model(x, layers.Concatenate()(parts) if joined else parts))


IMAGE = (8, 8, 3)
BOTH_BACKENDS = {
    "softmax of ten": lambda: chain((12,), layers.Dense(10, activation="softmax")),
    "large logits": lambda: chain((10,), *[lambda x: layers.Add()([x, x])] * 7, layers.Softmax()),
    "activations with parameters": lambda: chain(
        IMAGE, layers.LeakyReLU(0.3), layers.ELU(0.7), layers.ReLU(0.5), layers.Activation("selu")
    ),
    "the same on rows": lambda: chain(
        (3, 10), layers.LeakyReLU(0.3), layers.ELU(), layers.ReLU(0.5)
    ),
    "stride 2 on an even size": lambda: chain(IMAGE, layers.Conv2D(4, 3, 2, "same")),
    "an even kernel": lambda: chain(IMAGE, layers.Conv2D(4, 2, padding="same", activation="tanh")),
    "a kernel that is not square": lambda: chain(IMAGE, layers.Conv2D(4, (1, 3), padding="same")),
    "dilation": lambda: chain(IMAGE, layers.Conv2D(4, 3, dilation_rate=2)),
    "normalising ten": lambda: chain((10,), layers.BatchNormalization()),
    "joining three channels": lambda: branches(IMAGE, lambda n: layers.Conv2D(n, 1)),
    "joining three columns": lambda: branches((6,), layers.Dense),
    "two images out": lambda: branches(IMAGE, lambda n: layers.Conv2D(n, 3), joined=False),
    "pooling and flattening": lambda: chain(
        IMAGE, layers.MaxPooling2D(2), layers.AveragePooling2D(2), layers.Flatten(), layers.Dense(3)
    ),
    "global pooling": lambda: chain(IMAGE, layers.GlobalAveragePooling2D()),
    "an LSTM": lambda: chain((4, 3), layers.LSTM(5, return_sequences=True), layers.LSTM(6)),
}
REFERENCE_ONLY = {
    "depthwise": lambda: chain(IMAGE, layers.DepthwiseConv2D(3, padding="same", activation="relu")),
    "padding": lambda: chain(IMAGE, layers.ZeroPadding2D(((1, 0), (2, 1))), layers.Conv2D(2, 3)),
    "a wide image": lambda: chain((3, 171, 32), layers.Conv2D(8, 3)),
}
