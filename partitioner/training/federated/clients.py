"""One stage of one worker. It trains its clients in turn, and adds up their changes."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from partitioner.data.batches import in_batches
from partitioner.training.federated.division import Division
from partitioner.training.job import TrainingJob
from partitioner.training.stage import StageTrainer, sum_by_name


class ClientTrainer:
    """`broadcast` holds the server's weights, and `sums` the changes times their examples."""

    def __init__(self, job: TrainingJob, trainer: StageTrainer, division: Division) -> None:
        self._fit, self._trainer, self._division = job.fit, trainer, division
        self._weights = {name: trainer.weights[name] for name in job.facts[trainer.index].changing}
        self.broadcast = {name: tf.Variable(w.value) for name, w in self._weights.items()}
        self.sums = {name: tf.Variable(tf.zeros_like(w.value)) for name, w in self._weights.items()}
        optimizer = trainer.updater.optimizer
        self._fresh = [(variable, tf.identity(variable.value)) for variable in optimizer.variables]
        self.reset = tf.function(self._reset, autograph=False)
        self._is_finite = tf.function(self._all_finite, autograph=False)
        self._fold = tf.function(self._add_change, autograph=False)

    def train(self, client: int, number: int) -> dict[str, float] | None:
        """The examples processed and their summed loss, or None for a change that is not finite."""
        fit, trainer = self._fit, self._trainer
        self.reset()
        # By round and client, so that nothing depends on which worker a client gets.
        random = np.random.default_rng([fit.seed, number, client, trainer.index])
        for seed in trainer.seeds:
            seed.assign(random.integers(2**30, size=2).astype(seed.dtype))
        examples, loss = 0, 0.0
        for epoch in range(fit.epochs):
            order = self._division.order(client, fit.shuffle, fit.seed, number, epoch)
            for rows in in_batches(order, fit.batch_size):
                sums = trainer.compute_gradients(rows, number * fit.epochs + epoch)
                totals = sum_by_name(trainer.peers.gather(sums))
                norm = math.sqrt(totals["squared_norm"])
                if not math.isfinite(norm + totals["loss"]):
                    trainer.updater.discard()
                    return None
                trainer.update(fit.clip_factor(norm))
                examples, loss = examples + len(rows), loss + totals["loss"] * len(rows)
        if not all(trainer.peers.gather(bool(self._is_finite()))):
            return None
        self._fold(tf.constant(examples, tf.float32))
        return {"examples": examples, "loss": loss}

    def _reset(self) -> None:
        for name, weight in self._weights.items():
            weight.assign(self.broadcast[name])
        for variable, value in self._fresh:
            variable.assign(value)

    def _all_finite(self) -> Any:
        each = [tf.reduce_all(tf.math.is_finite(w.value)) for w in self._weights.values()]
        return tf.reduce_all(tf.stack([True, *each]))

    def _add_change(self, examples: Any) -> None:
        for name, weight in self._weights.items():
            change = weight.value - self.broadcast[name]
            self.sums[name].assign_add(change * tf.cast(examples, change.dtype), read_value=False)
