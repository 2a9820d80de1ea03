"""A module such as an operator would name."""

import os
import random
import time

import keras
import tensorflow as tf


class Scale(keras.layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight(shape=(shape[-1],), initializer="random_normal")

    def call(self, x):
        return x * self.factor


class Forgetful(keras.layers.Layer):
    """Saves too little of itself: its offset is another in each process."""

    def call(self, x):
        return x + random.Random(os.getpid()).uniform(100, 1000)


class Penalised(keras.layers.Layer):
    def call(self, x):
        self.add_loss(0.5 * keras.ops.mean(keras.ops.square(x)))
        return x


class Sampling(keras.layers.Layer):
    """As in a variational autoencoder, it draws in inference too."""

    def call(self, mean):
        return mean + keras.random.normal(keras.ops.shape(mean))


class Block(keras.layers.Layer):
    """It has a dropout layer, and so a seed, and draws only in training."""

    def __init__(self, **options):
        super().__init__(**options)
        self.dropout = keras.layers.Dropout(0.5)

    def call(self, x):
        return self.dropout(x)


class Unruly(keras.layers.Layer):
    """In training it never returns. If it is greedy, it takes a gigabyte first."""

    def __init__(self, greedy=False, **options):
        super().__init__(**options)
        self.greedy = greedy

    def _misbehave(self, x):
        held = b"x" * (2**30 if self.greedy else 1)
        time.sleep(3600 * bool(held))
        return x

    def call(self, x, training=False):
        if not training:
            return x
        return x + tf.stop_gradient(
            tf.ensure_shape(tf.numpy_function(self._misbehave, [x], x.dtype), x.shape)
        )

    def get_config(self):
        return {**super().get_config(), "greedy": self.greedy}


def double(x):
    return x * 2


LAMBDAS = {"doubler": double}
