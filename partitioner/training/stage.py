"""One stage's part of a training step: its schedule, then the update that all stages agree on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from partitioner.data.batches import Reader, share_out
from partitioner.data.binding import Part
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.cores import available_cores
from partitioner.execution.ports import Inbox, Outbox
from partitioner.execution.processes.clock import now
from partitioner.execution.schedule import SCHEDULES
from partitioner.formats.gpu import hide_gpus
from partitioner.plan import runtimes
from partitioner.runtime.engines.tensorflow import import_custom_objects, use_device
from partitioner.training import checkpoints
from partitioner.training.job import TrainingJob
from partitioner.training.objective import Criterion
from partitioner.training.passes import Kept, Passes
from partitioner.training.peers import Connections, Peers
from partitioner.training.prepare import named_weights
from partitioner.training.updates import Updater

# Replicas draw from far-apart stretches of each dropout layer's random stream.
_REPLICA_SEED_STRIDE = 2**24


@contextmanager
def running_stage(job: TrainingJob, rank: int) -> Iterator[None]:
    stage = job.stages[job.ranks[rank][1]]
    device = runtimes.get(stage.runtime).device
    if device != "gpu":
        hide_gpus()  # before custom modules, which may run an op as they are imported
    for module in job.modules:
        import_custom_objects(module)
    with blaming(stage.index, stage.runtime):
        use_device(device, len(available_cores()))
        yield


class StageTrainer:
    def __init__(self, job: TrainingJob, rank: int, connections: Connections) -> None:
        self._job, self._rank = job, rank
        self.replica, self.index = job.ranks[rank]
        self._stage, self._facts = job.stages[self.index], job.facts[self.index]
        keras.utils.set_random_seed(job.fit.seed + self.index)
        model = keras.saving.load_model(self._facts.file, compile=False)
        self.seeds = [g.state for layer in model._flatten_layers() for g in layer._seed_generators]
        for seed in self.seeds:
            seed.assign_add(np.array([0, self.replica * _REPLICA_SEED_STRIDE], seed.dtype))
        self.weights = named_weights(model.layers)
        self.criteria = [self._criterion(objective) for objective in job.objectives_of(self.index)]
        self.passes = Passes(job, self.index, model, self.criteria)
        earlier = {name for facts in job.facts[: self.index] for name in facts.trainable}
        owned = [] if self.replica else [w for n, w in self.weights.items() if n not in earlier]
        self.updater = Updater(self.passes, job.fit, set(map(id, owned)))
        totals = dict(zip(map(id, self.passes.weights), self.passes.gradients, strict=True))
        self._gradients = {n: totals[id(w)] for n, w in self.weights.items() if id(w) in totals}
        self.recomputes = self.index in {*job.must_recompute, *job.fit.recomputing(len(job.stages))}
        self._masks = {
            c.objective.tensor: tf.function(keras.saving.load_model(path, compile=False))
            for c in self.criteria
            if (path := job.mask_models.get(c.objective.tensor))
        }
        self._reader = Reader(job.data_folder, job.fit.seed)
        self.peers = Peers(job, rank, connections)
        self._activations = (
            Inbox(connections.forward.incoming),
            Outbox(connections.forward.outgoing),
        )
        self._returns = Inbox(connections.backward.incoming), Outbox(connections.backward.outgoing)
        self.spans: list[tuple[str, int, float, float]] = []
        self.last_backward: tuple[list[Any], Any, list[Any]] | None = None

    def _criterion(self, objective: Any) -> Criterion:
        feed = self._job.binding.training.labels[objective.output]
        shape = (
            (*feed.shape, feed.one_hot)
            if feed.one_hot
            else feed.shape[: -1 if feed.argmax else None]
        )
        labels = keras.KerasTensor((None, *shape))
        output = keras.KerasTensor(self._job.tensors[objective.tensor].shape)
        return Criterion(objective, self._job.fit.from_logits, labels, output)

    def learn(self, rows: Any, epoch: int) -> dict[str, float]:
        """Run this stage's schedule over one batch. Returns its parts of the batch's losses."""
        job, part = self._job, self._job.binding.training
        shares = share_out(rows, job.fit.replicas, job.micro_batches)
        own, totals = shares[self.replica], self._totals(part, rows)
        order = SCHEDULES[job.fit.schedule](len(job.stages), len(own))[self.index]
        statistics = {
            n: self.weights[n].numpy() for n in self.peers.shared_names if n in self._facts.decays
        }
        self.spans, losses = [], []
        kept: dict[int, Kept] = {}
        for position, (action, number) in enumerate(order):
            if action == "backward":
                if number in kept:
                    self._backward(number, kept.pop(number))
                continue
            self._activations[0].wait()
            started = now()
            inputs = self._inputs(part, own[number], epoch)
            lessons = self._lessons(part, own[number], len(rows), totals)
            if not self.passes.sent and order[position + 1] == ("backward", number):
                upstream, loss = self.passes.forward_and_backward(inputs, lessons)
                self._send(self._returns[1], self.passes.returned, upstream)
                self.spans.append(("forward and backward", number, started, now()))
            else:
                sent, loss, kept[number] = self.passes.forward(inputs, lessons, self.recomputes)
                self._send(self._activations[1], self.passes.sent, sent)
                self.spans.append(("forward", number, started, now()))
            losses.append(loss)
        started = now()
        summed = self._named_sums(losses, self.updater.add_penalty())
        self._share_gradients(statistics, [len(share) for share in shares])
        summed["squared_norm"] = float(self.updater.squared_norm())
        self.spans.append(("update", 0, started, now()))
        return summed

    def _backward(self, number: int, kept: Kept) -> None:
        inbox, outbox = self._returns
        inbox.wait()
        started = now()
        received = inbox.receive_sums()
        incoming = [tf.convert_to_tensor(received[key]) for key in self.passes.awaited]
        self._send(outbox, self.passes.returned, self.passes.backward(kept, incoming))
        self.spans.append(("backward", number, started, now()))
        if self.recomputes and number == 0 and self.last_backward is None:
            self.last_backward = kept.inputs, kept.lessons, incoming

    def update(self, factor: float) -> None:
        started = now()
        self.updater.apply(None if factor == 1 else tf.constant(factor, tf.float32))
        self.spans.append(("update", 0, started, now()))

    def assess(self, part: Part, rows: Any) -> dict[str, float]:
        """Forward passes alone, in inference mode."""
        losses, totals = [], self._totals(part, rows)
        for own in share_out(rows, self._job.fit.replicas, self._job.micro_batches)[self.replica]:
            inputs = self._inputs(part, own, None)
            sent, loss = self.passes.evaluate(inputs, self._lessons(part, own, len(rows), totals))
            self._send(self._activations[1], self.passes.sent, sent)
            losses.append(loss)
        return self._named_sums(losses, 0.0)

    def _named_sums(self, losses: list[Any], penalty: float) -> dict[str, float]:
        names = ["loss", *(self._job.label(c.objective, "loss") for c in self.criteria)]
        sums = {"loss": penalty}
        for row in losses:
            for name, value in zip(
                names[: None if self._job.names_outputs else 1], row, strict=False
            ):
                sums[name] = sums.get(name, 0.0) + float(value)
        return sums

    def _inputs(self, part: Part, rows: Any, epoch: int | None) -> list[Any]:
        received = self._activations[0].receive_sums()
        return [
            tf.convert_to_tensor(
                received[key]
                if key in received
                else self._reader.read(part.inputs[key], rows, epoch)
            )
            for key in self._stage.inputs
        ]

    def _totals(self, part: Part, rows: Any) -> dict[str, float]:
        """For each masked output, its valid positions in the whole batch."""
        if not self._masks:
            return {}
        inputs = [self._reader.read(feed, rows, None) for feed in part.inputs.values()]
        given = inputs if len(inputs) > 1 else inputs[0]
        return {tensor: float(np.sum(mask(given))) for tensor, mask in self._masks.items()}

    def _lessons(self, part: Part, rows: Any, batch: int, totals: dict[str, float]) -> list[Any]:
        def read(feed: Any) -> Any:
            return feed and tf.convert_to_tensor(self._reader.read(feed, rows, None))

        taught = [
            (
                read(part.labels[objective.output]),
                read(part.weights.get(objective.output)),
                tf.constant(totals.get(objective.tensor, batch), tf.float32),
            )
            for objective in (criterion.objective for criterion in self.criteria)
        ]
        return [*taught, tf.constant(len(rows) / batch, tf.float32)]

    @staticmethod
    def _send(outbox: Outbox, keys: list[str], tensors: list[Any]) -> None:
        outbox.send(None, dict(zip(keys, tensors, strict=True)))

    def _share_gradients(self, before: dict[str, Any], counts: list[int]) -> None:
        """Sum the gradients of weights that have copies, and chain their batch statistics."""
        job = self._job

        def use(name: str, copies: list[tuple[int, Any]]) -> None:
            if name in self._gradients:
                self._gradients[name].assign(sum(array for _, array in copies))
                return
            # Each copy moved on from the same value. Chained, they give what one process would
            # have reached over all the micro-batches in turn.
            value = before[name]
            for rank, array in copies:
                replica, stage = job.ranks[rank]
                value = array + job.facts[stage].decays[name] ** counts[replica] * (
                    value - before[name]
                )
            self.weights[name].assign(value)

        names = self.peers.shared_names
        self.peers.combine({n: self._gradients.get(n, self.weights[n]) for n in names}, use)

    @property
    def metrics(self) -> dict[str, Any]:
        return {
            self._job.label(criterion.objective, name): metric
            for criterion in self.criteria
            for name, metric in criterion.metrics.items()
        }

    def pooled_metrics(self, peers: Peers) -> dict[str, float]:
        """Keras' metrics are sums and counts, so those of replicas add up."""
        own = {k: [v.numpy().tolist() for v in m.variables] for k, m in self.metrics.items()}
        everyone = peers.gather(own)
        results = {}
        for name, metric in self.metrics.items():
            copies = zip(*(state[name] for state in everyone if name in state), strict=True)
            sums = [np.sum(c, 0, v.dtype) for c, v in zip(copies, metric.variables, strict=True)]
            results[name] = float(metric.stateless_result(sums))
        return {name: value for part in peers.gather(results) for name, value in part.items()}

    def _saved_variables(self) -> dict[str, Any]:
        """Replicas hold the same weights and optimizer state, so only the first saves those."""
        counters = [variable for metric in self.metrics.values() for variable in metric.variables]
        return {
            **{f"weight/{name}": weight for name, weight in self.weights.items()},
            **{f"optimizer/{n}": v for n, v in enumerate(self.updater.optimizer.variables)},
            **{f"own/{n}": v for n, v in enumerate([*self.passes.state, *counters])},
        }

    def save(self, path: Path) -> bool:
        """Returns whether the weights are still finite."""
        variables = self._saved_variables()
        checkpoints.write_state(
            path, {k: v for k, v in variables.items() if not self.replica or k.startswith("own/")}
        )
        return all(np.isfinite(weight.numpy()).all() for weight in self.passes.weights)

    def restore(self, first_replica: Path, own: Path) -> None:
        rate = float(self.updater.optimizer.learning_rate)
        with np.load(first_replica) as common, np.load(own) as private:
            for key, variable in self._saved_variables().items():
                variable.assign((private if key.startswith("own/") else common)[key])
        self.updater.optimizer.learning_rate = rate


def added(parts: list[dict[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for part in parts:
        for name, value in part.items():
            totals[name] = totals.get(name, 0.0) + value
    return totals
