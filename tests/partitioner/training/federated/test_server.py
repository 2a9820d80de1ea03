import keras
import numpy as np
import pytest

from partitioner.training.federated.federation import Federation
from partitioner.training.federated.server import ServerOptimizer

GRADIENTS = np.random.default_rng(0).normal(size=(5, 3)) * [1, 1e-2, 1e-4]


def stepped(**options):
    optimizer = ServerOptimizer(Federation(**options))
    return sum(optimizer.change("w", gradient) for gradient in GRADIENTS)


@pytest.mark.parametrize(
    ("options", "oracle"),
    [
        ({}, lambda: keras.optimizers.SGD(1.0)),
        ({"server_momentum": 0.9}, lambda: keras.optimizers.SGD(1.0, 0.9)),
        ({"server_optimizer": "adam"}, lambda: keras.optimizers.Adam(0.01)),
    ],
)
def test_sgd_momentum_and_adam_equal_keras(options, oracle):
    weight, optimizer = keras.Variable(np.zeros(3, "float32")), oracle()
    for gradient in GRADIENTS:
        optimizer.apply([gradient.astype("float32")], [weight])
    np.testing.assert_allclose(stepped(**options), weight.numpy(), rtol=1e-4)


def test_yogi_follows_its_formula():
    w, m, v = 0, 0, 1e-6
    for t, g in enumerate(GRADIENTS, 1):
        m = 0.9 * m + 0.1 * g
        v = v - 0.001 * g**2 * np.sign(v - g**2)
        w -= 0.3 * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-3)
    np.testing.assert_allclose(stepped(server_optimizer="yogi", server_learning_rate=0.3), w)
