"""A module such as an operator would name."""

import os

import keras


class Scale(keras.layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight(shape=(shape[-1],), initializer="random_normal")

    def call(self, x):
        return x * self.factor


class Forgetful(keras.layers.Layer):
    """Saves too little of itself: its offset is another in each process."""

    def call(self, x):
        return x + float(os.getpid())


class Penalised(keras.layers.Layer):
    def call(self, x):
        self.add_loss(0.5 * keras.ops.mean(keras.ops.square(x)))
        return x


def double(x):
    return x * 2


LAMBDAS = {"doubler": double}
