"""One stage's part of a training step: its schedule, then the update that all stages agree on."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from partitioner.data.batches import Reader, share_out
from partitioner.data.binding import Feed, Part
from partitioner.data.preparation import Objective
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.memory import MemoryMeter, give_back_freed
from partitioner.execution.processes.clock import now
from partitioner.execution.schedule import put_off
from partitioner.formats.gpu import hide_gpus
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.cores import available_cores
from partitioner.runtime.engines.tensorflow import import_custom_objects, load_keras, use_device
from partitioner.training import checkpoints
from partitioner.training.caching import RowCache
from partitioner.training.emulation import Device
from partitioner.training.job import TrainingJob
from partitioner.training.objective import Criterion
from partitioner.training.passes import MicroBatch, Passes, Stash
from partitioner.training.peers import Connections, Peers
from partitioner.training.phases import Activations
from partitioner.training.prepare import named_weights
from partitioner.training.report import ProcessUsage
from partitioner.training.routes import Route
from partitioner.training.updates import Updater

# Replicas draw from far-apart stretches of each dropout layer's random stream.
_REPLICA_SEED_STRIDE = 2**24
# In a checkpoint, the keys of what differs between replicas.
_PER_REPLICA = "own/"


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


def process_usage(stage: WiredStage, meter: MemoryMeter) -> ProcessUsage:
    place = {"stage": stage.index, "target": stage.runtime, "cores": available_cores()}
    return cast(ProcessUsage, place | meter.report())


class StageTrainer:
    def __init__(self, job: TrainingJob, rank: int, connections: Connections) -> None:
        self._job = job
        self.replica, self.index = job.ranks[rank]
        self.stage, self._facts = job.stages[self.index], job.facts[self.index]
        keras.utils.set_random_seed(job.fit.seed + self.index)
        model = load_keras(self._facts.file)
        self.seeds = [g.state for layer in model._flatten_layers() for g in layer._seed_generators]
        for seed in self.seeds:
            seed.assign_add(np.array([0, self.replica * _REPLICA_SEED_STRIDE], seed.dtype))
        self.weights = named_weights(model.layers)
        self._objectives = job.objectives_of(self.index)
        criteria = [self._criterion(objective) for objective in self._objectives]
        self._metrics = {
            job.label(criterion.objective, name): metric
            for criterion in criteria
            for name, metric in criterion.metrics.items()
        }
        self.passes = Passes(job, self.index, model, criteria)
        earlier = {name for facts in job.facts[: self.index] for name in facts.trainable}
        owned = [] if self.replica else [w for n, w in self.weights.items() if n not in earlier]
        self.updater = Updater(self.passes, job.fit, set(map(id, owned)))
        totals = dict(zip(map(id, self.passes.weights), self.passes.gradients, strict=True))
        self._gradients = {n: totals[id(w)] for n, w in self.weights.items() if id(w) in totals}
        self.recomputes = self.index in {*job.must_recompute, *job.fit.recomputing(len(job.stages))}
        self._splits_backward = self.passes.can_put_off and not self.recomputes
        self._masks = {
            tensor: tf.function(keras.saving.load_model(path, compile=False))
            for tensor, path in job.mask_models.items()
            if tensor in self.stage.outputs
        }
        self._reader = Reader(job.data_folder, job.fit.seed)
        self._caches: dict[bool, RowCache] = {}
        self.samples_computed = 0
        self.device = Device(self.index, self.stage.machine, job.is_emulated)
        self.peers = Peers(job, rank, connections, self.device)
        self._onward = Route(connections.forward, self.device)
        self._back = Route(connections.backward, self.device)
        self.first_backward: tuple[MicroBatch, list[Any]] | None = None
        give_back_freed()

    def _criterion(self, objective: Objective) -> Criterion:
        feed = self._job.binding.training.labels[objective.output]
        shape = feed.shape[:-1] if feed.argmax else feed.shape
        labels = keras.KerasTensor((None, *shape, feed.one_hot) if feed.one_hot else (None, *shape))
        output = keras.KerasTensor(self._job.tensors[objective.tensor].shape)
        return Criterion(objective, self._job.fit.from_logits, labels, output)

    def compute_gradients(self, rows: Any, epoch: int) -> dict[str, float]:
        """Run this stage's schedule over one batch. Returns its parts of the batch's losses."""
        shares = share_out(rows, self._job.fit.replicas, self._job.micro_batches)
        shared_statistics = self._facts.decays.keys() & self.peers.shared_names
        statistics = {name: self.weights[name].numpy() for name in shared_statistics}
        self.device.spans = []
        losses = self._run_schedule(rows, shares[self.replica], epoch)
        started = now()
        summed = self._sum_losses(losses, self.updater.add_penalty())
        if self.peers.shared_names:
            self._finish("update", started, 0, "penalty")
            self._share_gradients(statistics, [len(share) for share in shares])
            started = now()
        summed["squared_norm"] = float(self.updater.squared_norm())
        self._finish("update", started, 0, "norm")
        return summed

    def _run_schedule(self, rows: Any, micro_batches: list[Any], epoch: int) -> list[Any]:
        """Returns each micro-batch's losses."""
        job, part, passes = self._job, self._job.binding.training, self.passes
        order, totals = job.schedule(len(micro_batches))[self.index], self._totals(part, rows)
        late = put_off(self.index, len(micro_batches))
        stashes: dict[int, Stash] = {}
        unfinished: dict[int, Activations] = {}
        losses = []

        def finish_weights() -> None:
            for number in list(unfinished):
                started = now()
                unfinished.pop(number).backward_to_weights()
                self._finish("weight gradients", started, number, len(micro_batches[number]))

        for position, (action, number) in enumerate(order):
            own = micro_batches[number]
            if action == "backward":
                if number in stashes:
                    unfinished |= self._backward(number, len(own), stashes.pop(number))
                if number not in late:
                    finish_weights()
                continue
            if self.index in job.cached:
                self._forward_cached(part, own, number)
                continue
            received = self._onward.receive(number)
            started = now()
            batch = self._micro_batch(part, own, received, epoch, len(rows), totals)
            is_backward_next = order[position + 1] == ("backward", number)
            if is_backward_next and not (passes.sent or self._splits_backward):
                upstream, loss = passes.forward_and_backward(batch)
                self._finish("forward and backward", started, number, len(own))
                self._back.send(_named(passes.returned, upstream), number)
            else:
                sent, loss, stashes[number] = passes.forward(batch, self.recomputes)
                self._finish("forward", started, number, len(own))
                self._onward.send(_named(passes.sent, sent), number)
            losses.append(loss)
        finish_weights()
        return losses

    def _finish(self, action: str, started: float, number: int, variant: Hashable) -> None:
        """Work with a new `variant`, such as its number of samples, may have traced a graph."""
        self.device.slow_down(started, (action, variant))
        self.device.note(action, started, number)

    def _forward_cached(self, part: Part, rows: Any, number: int) -> None:
        """All cached stages of a replica have seen the same rows, so they miss the same ones.

        Between them, a tensor that is not kept travels for those rows alone.
        """
        job, is_training = self._job, part is self._job.binding.training
        if is_training not in self._caches:
            self._caches[is_training] = RowCache(part.stop, self._facts.file.parent)
        cache, kept = self._caches[is_training], job.kept_tensors(job.cached)
        received, missing = self._onward.receive(number), cache.missing(rows)
        started = now()
        fresh = dict.fromkeys(self.passes.sent, np.zeros(0))
        if missing.any():
            inputs = [
                (received[key][missing] if key in kept else received[key])
                if key in received
                else self._reader.read(part.inputs[key], rows[missing], None)
                for key in self.stage.inputs
            ]
            batch = MicroBatch([*map(tf.convert_to_tensor, inputs)], [], tf.constant(1.0))
            sent, _ = self.passes.evaluate(batch)
            fresh = dict(zip(self.passes.sent, map(np.asarray, sent), strict=True))
            cache.store(rows[missing], {key: fresh[key] for key in kept & fresh.keys()})
            self.samples_computed += int(missing.sum())
        values = fresh | cache.read(rows)
        self._finish("forward", started, number, int(missing.sum()))
        self._onward.send(values, number)

    def _backward(self, number: int, samples: int, stash: Stash) -> dict[int, Activations]:
        """Returns the pass under its number, if its weights' gradients are still to be computed."""
        received = self._back.receive(number)
        started = now()
        incoming = [tf.convert_to_tensor(received[key]) for key in self.passes.awaited]
        left = stash.activations if self._splits_backward else None
        upstream = (
            left.backward_to_inputs(incoming) if left else self.passes.backward(stash, incoming)
        )
        self._finish("backward", started, number, samples)
        self._back.send(_named(self.passes.returned, upstream), number)
        if self.recomputes and number == 0 and self.first_backward is None:
            self.first_backward = stash.batch, incoming
        return {number: left} if left else {}

    def update(self, factor: float) -> None:
        started = now()
        self.updater.apply(None if factor == 1 else tf.constant(factor, tf.float32))
        self._finish("update", started, 0, factor == 1)

    def validate(
        self, part: Part, batches: Sequence[Any], peers: Peers, penalty: float, progress: Progress
    ) -> dict[str, float]:
        """Forward passes alone, in inference mode. Together, the peers cover the part."""
        job, sums = self._job, {"loss": penalty * len(part)}
        for metric in self._metrics.values():
            metric.reset_state()
        for rows in batches:
            progress.check()
            losses, totals = [], self._totals(part, rows)
            self.device.spans = []
            shares = share_out(rows, job.fit.replicas, job.micro_batches)[self.replica]
            for number, share in enumerate(shares):
                if self.index in job.cached:
                    self._forward_cached(part, share, number)
                    continue
                received = self._onward.receive(number)
                started = now()
                batch = self._micro_batch(part, share, received, None, len(rows), totals)
                sent, loss = self.passes.evaluate(batch)
                self._finish("validation", started, number, len(share))
                self._onward.send(_named(self.passes.sent, sent), number)
                losses.append(loss)
            accumulate(sums, self._sum_losses(losses, 0.0), len(rows))
        figures = self.closing_figures(sum_by_name(peers.gather(sums)), len(part), peers)
        return {f"val_{name}": value for name, value in figures.items()}

    def _sum_losses(self, losses: list[Any], penalty: float) -> dict[str, float]:
        """Each of `losses` has the total, then each objective's. Keras names those of several."""
        names = ["loss"]
        if self._job.names_outputs:
            names += [self._job.label(objective, "loss") for objective in self._objectives]
        named = (dict(zip(names, map(float, row), strict=False)) for row in losses)
        return sum_by_name([{"loss": penalty}, *named])

    def _totals(self, part: Part, rows: Any) -> dict[str, float]:
        """For each masked output, its valid positions in the whole batch."""
        if not self._masks:
            return {}
        inputs = [self._reader.read(feed, rows, None) for feed in part.inputs.values()]
        given = inputs if len(inputs) > 1 else inputs[0]
        return {tensor: float(np.sum(mask(given))) for tensor, mask in self._masks.items()}

    def _micro_batch(
        self,
        part: Part,
        rows: Any,
        received: Feeds,
        epoch: int | None,
        batch_size: int,
        totals: dict[str, float],
    ) -> MicroBatch:
        def read(feed: Feed | None, epoch: int | None = None) -> Any:
            return feed and tf.convert_to_tensor(self._reader.read(feed, rows, epoch))

        self.samples_computed += len(rows)
        inputs = [
            tf.convert_to_tensor(received[key])
            if key in received
            else read(part.inputs[key], epoch)
            for key in self.stage.inputs
        ]
        labels = [
            (
                read(part.labels[objective.output]),
                read(part.weights.get(objective.output)),
                tf.constant(totals.get(objective.tensor, batch_size), tf.float32),
            )
            for objective in self._objectives
        ]
        return MicroBatch(inputs, labels, tf.constant(len(rows) / batch_size, tf.float32))

    def _share_gradients(self, before: dict[str, np.ndarray], counts: list[int]) -> None:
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
                decay = job.facts[stage].decays[name] ** counts[replica]
                value = array + decay * (value - before[name])
            self.weights[name].assign(value)

        names = self.peers.shared_names
        self.peers.combine({n: self._gradients.get(n, self.weights[n]) for n in names}, use)

    def pooled_metrics(self, peers: Peers) -> dict[str, float]:
        """Keras' metrics are sums and counts, so those of replicas add up."""
        counters = {k: [v.numpy().tolist() for v in m.variables] for k, m in self._metrics.items()}
        everyone = peers.gather(counters)
        results = {}
        for name, metric in self._metrics.items():
            copies = zip(*(state[name] for state in everyone if name in state), strict=True)
            sums = [np.sum(c, 0, v.dtype) for c, v in zip(copies, metric.variables, strict=True)]
            results[name] = float(metric.stateless_result(sums))
        return {name: value for part in peers.gather(results) for name, value in part.items()}

    def closing_figures(
        self, loss_sums: dict[str, float], samples: int, peers: Peers
    ) -> dict[str, float]:
        """The mean losses and the metrics, which then start anew."""
        losses = {name: total / samples for name, total in loss_sums.items()}
        figures = losses | self.pooled_metrics(peers)
        for metric in self._metrics.values():
            metric.reset_state()
        return figures

    def _saved_variables(self) -> dict[str, keras.Variable]:
        counters = [variable for metric in self._metrics.values() for variable in metric.variables]
        return {
            **{f"weight/{name}": weight for name, weight in self.weights.items()},
            **{f"optimizer/{n}": v for n, v in enumerate(self.updater.optimizer.variables)},
            **{f"{_PER_REPLICA}{n}": v for n, v in enumerate([*self.passes.state, *counters])},
        }

    def save(self, path: Path) -> bool:
        """Returns whether the weights are still finite."""
        variables = self._saved_variables()
        if self.replica:  # it holds the same weights and optimizer state as the first
            variables = {k: v for k, v in variables.items() if k.startswith(_PER_REPLICA)}
        # NumPy views a tensor, where it would copy a variable.
        checkpoints.write_state(path, {k: tf.convert_to_tensor(v) for k, v in variables.items()})
        return all(np.isfinite(tf.convert_to_tensor(w)).all() for w in self.passes.weights)

    def restore(self, saved_in: str) -> None:
        rate = float(self.updater.optimizer.learning_rate)
        with (
            np.load(self._job.state_file(saved_in, 0, self.index)) as common,
            np.load(self._job.state_file(saved_in, self.replica, self.index)) as private,
        ):
            for key, variable in self._saved_variables().items():
                variable.assign((private if key.startswith(_PER_REPLICA) else common)[key])
        self.updater.optimizer.learning_rate = rate


def _named(keys: list[str], tensors: list[Any]) -> dict[str, Any]:
    return dict(zip(keys, tensors, strict=True))


def accumulate(totals: dict[str, float], values: Mapping[str, float], times: int = 1) -> None:
    for name, value in values.items():
        totals[name] = totals.get(name, 0.0) + value * times


def sum_by_name(parts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for part in parts:
        accumulate(totals, part)
    return totals
