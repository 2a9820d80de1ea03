"""The loss and metrics of one model output, in the stage that produces it."""

from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import losses
from keras.src.trainers.compile_utils import get_metric

from partitioner.data.preparation import Objective
from partitioner.formats.keras.masks import mask_of


class Criterion:
    def __init__(self, objective: Objective, from_logits: bool, labels: Any, output: Any) -> None:
        """`labels` and `output` are specs, from which Keras tells which accuracy is meant."""
        self.objective = objective
        options = {"from_logits": True} if from_logits and "crossentropy" in objective.loss else {}
        function = getattr(losses, objective.loss)
        self._loss = losses.LossFunctionWrapper(function, **options)
        self.metrics = {name: get_metric(name, labels, output) for name in objective.metrics}
        if from_logits and isinstance(self.metrics.get("accuracy"), keras.metrics.BinaryAccuracy):
            self.metrics["accuracy"] = keras.metrics.BinaryAccuracy(threshold=1e-12)

    def share_of_loss(self, labels: Any, output: Any, weights: Any, total: Any) -> Any:
        """This micro-batch's part of the batch's mean. `total` counts the batch's samples, or its
        valid positions where the output has a mask."""
        mask = mask_of(output)
        count = tf.shape(output)[0] if mask is None else tf.math.count_nonzero(mask)
        share = tf.math.divide_no_nan(tf.cast(count, tf.float32), total)
        return self._loss(labels, output, weights) * share

    def observe(self, labels: Any, output: Any) -> None:
        for metric in self.metrics.values():
            metric.update_state(labels, output)
