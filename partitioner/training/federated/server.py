"""The server's optimizers, as TensorFlow Federated defines them."""

from typing import Any

import numpy as np

from partitioner.training.federated.federation import Federation

_BETA_1, _BETA_2 = 0.9, 0.999
_RATES = {"sgd": 1.0, "adam": 0.01, "yogi": 0.01}
_EPSILONS = {"adam": 1e-7, "yogi": 1e-3}
_FIRST_YOGI_PRECONDITIONER = 1e-6


class ServerOptimizer:
    """`state` is all that it remembers, as named arrays."""

    def __init__(self, federation: Federation) -> None:
        self._kind, self._momentum = federation.server_optimizer, federation.server_momentum
        given = federation.server_learning_rate
        self._rate = _RATES[self._kind] if given is None else given
        self.state: dict[str, Any] = {}

    def change(self, name: str, gradient: Any) -> Any:
        """What to add to the weight. The gradient is the clients' mean change, negated."""
        state = self.state
        first = state.get(f"first/{name}", 0.0)
        if self._kind == "sgd":
            if self._momentum:
                gradient = state[f"first/{name}"] = self._momentum * first + gradient
            return -self._rate * gradient
        step = state[f"step/{name}"] = int(state.get(f"step/{name}", 0)) + 1
        first = state[f"first/{name}"] = first + (1 - _BETA_1) * (gradient - first)
        squared = gradient * gradient
        if self._kind == "adam":
            second = state.get(f"second/{name}", 0.0)
            second = second + (1 - _BETA_2) * (squared - second)
        else:
            second = state.get(f"second/{name}", _FIRST_YOGI_PRECONDITIONER)
            second = second + (1 - _BETA_2) * np.sign(squared - second) * squared
        state[f"second/{name}"] = second
        rate = self._rate * (1 - _BETA_2**step) ** 0.5 / (1 - _BETA_1**step)
        return -rate * first / (np.sqrt(second) + _EPSILONS[self._kind])
