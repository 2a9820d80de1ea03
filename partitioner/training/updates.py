"""From one stage's summed gradients to its new weights."""

from collections.abc import Collection
from typing import Any

import keras
import tensorflow as tf

from partitioner.training.fit import Fit
from partitioner.training.passes import Passes

_LARGE_WEIGHT_VALUES = 2**18


def make_optimizer(fit: Fit) -> Any:
    given = {key: getattr(fit, key) for key in ("learning_rate", "weight_decay")}
    given["momentum"] = fit.momentum or None
    options = {key: float(value) for key, value in given.items() if value is not None}
    return type(keras.optimizers.get(fit.optimizer))(**options)


def _finish_large_writes_first(graph: Any) -> None:
    """TensorFlow would begin the updates of all weights at once, and hold all their temporaries."""
    write = None
    for op in graph.get_operations():
        if write is not None and op.inputs:
            op._add_control_input(write)
        is_write = op.type.startswith("Assign") and op.type.endswith("VariableOp")
        if is_write and (op.inputs[1].shape.num_elements() or 0) >= _LARGE_WEIGHT_VALUES:
            write = op


class Updater:
    def __init__(self, passes: Passes, fit: Fit, owned: Collection[int]) -> None:
        """`owned` are the ids of the weights that this process speaks for. A weight with copies
        elsewhere has one owner, so that its penalty and its part of the norm count once."""
        self._passes = passes
        pairs = list(zip(passes.weights, passes.gradients, strict=True))
        self._owned = [(weight, total) for weight, total in pairs if id(weight) in owned]
        self._penalised = [(w, total, w.regularizer) for w, total in self._owned if w.regularizer]
        # Left in place, they would be added to the loss of every micro-batch.
        for weight in passes.weights:
            weight.regularizer = None
        self.optimizer = make_optimizer(fit)
        self.optimizer.build(passes.weights)
        # A constant would be folded into a lasting tensor of zeros for each weight.
        self._zero = tf.Variable(0.0, trainable=False)
        self._add_penalty = tf.function(self._penalise, autograph=False)
        self.squared_norm = tf.function(self._squared_norm, autograph=False)
        self.apply = tf.function(self._apply, autograph=False)

    def penalty(self) -> float:
        return float(sum(regularizer(w) for w, _, regularizer in self._penalised))

    def add_penalty(self) -> float:
        return float(self._add_penalty()) if self._penalised else 0.0

    def _penalise(self) -> Any:
        with tf.GradientTape() as tape:
            penalty = tf.add_n([regularizer(w) for w, _, regularizer in self._penalised])
        gradients = tape.gradient(penalty, [w.value for w, _, _ in self._penalised])
        for (_, total, _), gradient in zip(self._penalised, gradients, strict=True):
            if gradient is not None:
                total.assign_add(gradient * self._passes.loss_scale)
        return penalty

    def _squared_norm(self) -> Any:
        halves = [tf.cast(tf.nn.l2_loss(total), tf.float32) for _, total in self._owned]
        return 2 * sum(halves, tf.constant(0.0))

    def _apply(self, factor: Any) -> None:
        """`factor` undoes loss scaling and clips. Without one, the gradients go as they are."""
        totals = self._passes.gradients
        for total in () if factor is None else totals:
            total.assign(total * tf.cast(factor, total.dtype), read_value=False)
        self.optimizer.apply([tf.convert_to_tensor(t) for t in totals], self._passes.weights)
        self.discard()
        _finish_large_writes_first(tf.compat.v1.get_default_graph())

    def discard(self) -> None:
        for total in self._passes.gradients:
            total.assign(tf.fill(total.shape, tf.cast(self._zero, total.dtype)), read_value=False)
