"""The loop over rounds. Every process runs it, and holds the server's copy of its own stage."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.data.batches import in_batches
from partitioner.errors import StagecutError
from partitioner.execution.benchmark.emulation import sleep_until
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.clock import now
from partitioner.progress import Progress
from partitioner.training import checkpoints
from partitioner.training.federated.clients import ClientTrainer
from partitioner.training.federated.costs import traffic_of
from partitioner.training.federated.division import Division, sample_round
from partitioner.training.federated.federation import Federation
from partitioner.training.federated.report import WorkerReport
from partitioner.training.federated.server import ServerOptimizer
from partitioner.training.job import TrainingJob
from partitioner.training.peers import Connections, Peers
from partitioner.training.saving import Duplex, Saver
from partitioner.training.stage import StageTrainer, process_usage, running_stage, sum_by_name
from partitioner.wording import plural

_TEST_BATCH = 128
# Every round is saved, unless saving would take more than this share of the time.
_MOST_TIME_SAVING = 0.1


def federate_stage(
    progress: Progress,
    job: TrainingJob,
    rank: int,
    federation: Federation,
    division: Division,
    within: Connections,
    across: Connections,
    writer: Duplex | None,
) -> WorkerReport:
    """`job` has a replica for each worker. Each worker's pipeline knows only of itself."""
    meter, (worker, stage) = MemoryMeter(), job.ranks[rank]
    with running_stage(job, rank):
        trainer = StageTrainer(job.with_replicas(1), stage, within)
        everyone = Peers(job, rank, across)
        loop = _Rounds(job, worker, trainer, everyone, federation, division)
        started = now()
        loop.run(progress if rank == 0 else Progress(), Saver(job, rank, everyone, writer))
    return {**process_usage(trainer.stage, meter), "worker": worker, "started": started}


@dataclass
class _Rounds:
    job: TrainingJob
    worker: int
    trainer: StageTrainer
    everyone: Peers
    federation: Federation
    division: Division

    def __post_init__(self) -> None:
        self._clients = ClientTrainer(self.job, self.trainer, self.division)
        self._server = ServerOptimizer(self.federation)
        self._facts = self.job.facts[self.trainer.index]

    def run(self, progress: Progress, saver: Saver) -> None:
        at = self.job.start
        if at.saved_in:
            self._restore(self.job.state_file(at.saved_in, 0, self.trainer.index))
        rounds, due = self.federation.rounds, 0.0
        while at.epoch < rounds:
            progress.update(at.epoch / rounds, f"Round {at.epoch + 1} of {rounds}")
            figures = self._round(progress, at.epoch) | self._test(progress)
            at.record(figures)
            at.epoch = at.total_steps = at.epoch + 1
            if self.everyone.gather(time.monotonic() >= due or at.epoch == rounds)[0]:
                began = time.monotonic()
                if not saver.save(at, self._save):
                    raise StagecutError(
                        "loss_diverged",
                        f"The server's weights became NaN or infinite by round {at.epoch}. The "
                        "last good checkpoint is kept. Lower the server's learning rate.",
                    )
                due = began + (time.monotonic() - began) / _MOST_TIME_SAVING
            progress.metric(series="round", round=at.epoch, values=figures)

    def _round(self, progress: Progress, number: int) -> dict[str, float]:
        began, seed = time.monotonic(), self.job.fit.seed
        answering, dropped = sample_round(self.federation, len(self.division), seed, number)
        outcomes = []
        for client in self._assigned_clients(answering):
            progress.check()
            outcomes.append(self._train(client, number) or {"non_finite": 1.0})
        # All of a worker's stages know its outcomes, which must count once.
        counted = sum_by_name(outcomes) if self.trainer.index == 0 else {}
        totals = sum_by_name(self.everyone.gather(counted))
        examples, refused = totals.get("examples", 0), int(totals.get("non_finite", 0))
        if refused == len(self.division):
            raise StagecutError(
                "loss_diverged",
                f"In round {number + 1}, not one client's change was finite. Lower the "
                "learning rate, clip the gradients, or scale the data.",
            )
        if refused:
            progress.notice(
                f"Round {number + 1}: {plural(refused, 'client')} gave a change that is not "
                "finite, which got weight zero."
            )
        if examples:
            self._aggregate(examples)
        self._clients.reset()
        return {
            "loss": totals["loss"] / examples if examples else math.nan,
            "seconds": time.monotonic() - began,
            "examples": int(examples),
            "clients": len(answering) - refused,
            "dropped": len(dropped),
            "non_finite": refused,
            **self._bytes(answering),
        }

    def _train(self, client: int, number: int) -> dict[str, float] | None:
        """The first stage is the client's, so its weights cross its link both ways."""
        device = self.trainer.device
        up, down = self._weight_bytes()
        if self.trainer.index == 0:
            device.await_delivery(now(), down)
        outcome = self._clients.train(client, number)
        if self.trainer.index == 0:
            sleep_until(device.dispatch(up))
        return outcome

    def _assigned_clients(self, clients: list[int]) -> list[int]:
        """The largest go first, each to the worker with the fewest samples so far."""
        loads, assigned = [0] * self.job.fit.replicas, []
        for client in sorted(clients, key=lambda c: -len(self.division.rows_of(c))):
            worker = loads.index(min(loads))
            loads[worker] += len(self.division.rows_of(client))
            if worker == self.worker:
                assigned.append(client)
        return assigned

    def _aggregate(self, examples: float) -> None:
        clients, before = self._clients, self.job.facts[: self.trainer.index]
        # A weight that is tied across stages counts once.
        elsewhere = {name for facts in before for name in facts.changing}
        sums = {name: total.numpy() for name, total in clients.sums.items()}
        sums |= {name: np.zeros_like(sums[name]) for name in elsewhere & sums.keys()}

        def add_up(name: str, copies: list[tuple[int, Any]]) -> None:
            sums[name] = sum(array for _, array in copies)

        self.everyone.combine(sums, add_up)
        for name, total in sums.items():
            clients.sums[name].assign(np.zeros_like(total))
            if name in self._facts.trainable:
                change = self._server.change(name, -total / examples)
                clients.broadcast[name].assign_add(np.asarray(change, total.dtype))
            elif self.federation.average_statistics:
                clients.broadcast[name].assign_add(total / examples)

    def _weight_bytes(self) -> tuple[int, int]:
        """What a client sends up in a round, and what it gets."""
        weights, facts = self.trainer.weights, self._facts
        sizes = {name: w.value.dtype.size * math.prod(w.shape) for name, w in weights.items()}
        returned = facts.changing if self.federation.average_statistics else facts.trainable
        return sum(sizes[name] for name in returned), sum(sizes.values())

    def _bytes(self, clients: list[int]) -> dict[str, float]:
        """For the mean client that answered. Only the first stage's count is reported."""
        weights_up, weights_down = self._weight_bytes()
        held = [len(self.division.rows_of(client)) for client in clients]
        examples = self.job.fit.epochs * sum(held) / max(1, len(held))
        up, down = traffic_of(self.job)
        return {
            "bytes_up": weights_up + examples * up if held else 0.0,
            "bytes_down": weights_down + examples * down,
        }

    def _test(self, progress: Progress) -> dict[str, float]:
        part, fit = self.job.binding.validation, self.job.fit
        if not part:
            return {}
        batches = in_batches(part.rows, max(_TEST_BATCH, fit.batch_size))
        share = batches[self.worker :: fit.replicas]
        penalty = 0.0 if self.worker else self.trainer.updater.penalty()
        with self.trainer.device.at_full_speed():  # the server tests, and no client
            return self.trainer.validate(part, share, self.everyone, penalty, progress)

    def _save(self, path: Path) -> bool:
        if self.worker:
            return True
        weights = {f"weight/{name}": w.numpy() for name, w in self._clients.broadcast.items()}
        state = {f"server/{name}": value for name, value in self._server.state.items()}
        checkpoints.write_state(path, weights | state)
        return all(np.isfinite(weight).all() for weight in weights.values())

    def _restore(self, path: Path) -> None:
        with np.load(path) as saved:
            for key in saved:
                kind, _, name = key.partition("/")
                if kind == "weight":
                    self._clients.broadcast[name].assign(saved[key])
                else:
                    self._server.state[name] = saved[key]
