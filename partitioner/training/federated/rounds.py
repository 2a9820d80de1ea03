"""The loop over rounds. Every process runs it, and holds the server's copy of its own stage."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from partitioner.errors import StagecutError
from partitioner.execution.cores import available_cores
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.processes.clock import now
from partitioner.progress import Progress
from partitioner.training import checkpoints
from partitioner.training.checkpoints import Position
from partitioner.training.federated.clients import ClientTrainer
from partitioner.training.federated.costs import Traffic
from partitioner.training.federated.division import Division, sample_round
from partitioner.training.federated.federation import Federation
from partitioner.training.federated.server import ServerOptimizer
from partitioner.training.job import TrainingJob
from partitioner.training.peers import Connections, Peers
from partitioner.training.saving import Line, Saver
from partitioner.training.stage import StageTrainer, added, running_stage
from partitioner.wording import plural

_TEST_BATCH = 128
# Every round is saved, unless saving would take more than this share of the time.
_MOST_TIME_SAVING = 0.1


def federate_stage(
    progress: Progress,
    job: TrainingJob,
    rank: int,
    start: Position,
    keeper: Line | None,
    federation: Federation,
    division: Division,
    traffic: Traffic,
    within: Connections,
    across: Connections,
) -> dict[str, Any]:
    """`job` has a replica for each worker. Each worker's pipeline knows only of itself."""
    meter, (worker, stage) = MemoryMeter(), job.ranks[rank]
    with running_stage(job, rank):
        trainer, everyone = (
            StageTrainer(job.with_replicas(1), stage, within),
            Peers(job, rank, across),
        )
        loop = _Rounds(job, worker, trainer, everyone, federation, division, traffic)
        started = now()
        loop.run(progress if rank == 0 else Progress(), start, Saver(job, rank, everyone, keeper))
    return {"started": started, "cores": available_cores(), **meter.report()}


@dataclass
class _Rounds:
    job: TrainingJob
    worker: int
    trainer: StageTrainer
    everyone: Peers
    federation: Federation
    division: Division
    traffic: Traffic

    def __post_init__(self) -> None:
        self._clients = ClientTrainer(self.job, self.trainer, self.division)
        self._server = ServerOptimizer(self.federation)
        self._facts = self.job.facts[self.trainer.index]

    def run(self, progress: Progress, at: Position, saver: Saver) -> None:
        if at.saved_in:
            index = self.trainer.index
            self._restore(checkpoints.state_file(self.job.checkpoint_folder, at.saved_in, 0, index))
        rounds, due = self.federation.rounds, 0.0
        while at.epoch < rounds:
            progress.update(at.epoch / rounds, f"Round {at.epoch + 1} of {rounds}")
            figures = self._round(progress, at.epoch) | self._test(progress)
            for name, value in figures.items():
                at.history.setdefault(name, []).append(value)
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
        for client in self._own_clients(answering):
            progress.check()
            outcomes.append(self._clients.train(client, number) or {"non_finite": 1.0})
        leads = self.trainer.index == 0
        totals = added(self.everyone.gather(added(outcomes) if leads else {}))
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

    def _own_clients(self, clients: list[int]) -> list[int]:
        """The largest go first, each to the worker with the fewest samples so far."""
        loads, own = [0] * self.job.fit.replicas, []
        for client in sorted(clients, key=lambda c: -len(self.division.rows_of(c))):
            worker = loads.index(min(loads))
            loads[worker] += len(self.division.rows_of(client))
            own += [client] if worker == self.worker else []
        return own

    def _aggregate(self, examples: float) -> None:
        clients, before = self._clients, self.job.facts[: self.trainer.index]
        # A weight that is tied across stages counts once.
        elsewhere = {name for facts in before for name in (*facts.trainable, *facts.decays)}
        sums = {
            name: total.numpy() * (name not in elsewhere) for name, total in clients.sums.items()
        }
        self.everyone.combine(
            sums, lambda name, copies: sums.update({name: sum(array for _, array in copies)})
        )
        for name, total in sums.items():
            clients.sums[name].assign(np.zeros_like(total))
            if name in self._facts.trainable:
                change = self._server.change(name, -total / examples)
                clients.broadcast[name].assign_add(np.asarray(change, total.dtype))
            elif self.federation.average_statistics:
                clients.broadcast[name].assign_add(total / examples)

    def _bytes(self, clients: list[int]) -> dict[str, float]:
        """For the mean client that answered. Only the first stage's count is reported."""
        sizes = {
            n: w.value.dtype.size * math.prod(w.shape) for n, w in self.trainer.weights.items()
        }
        returned = (
            *self._facts.trainable,
            *(self._facts.decays if self.federation.average_statistics else ()),
        )
        held = [len(self.division.rows_of(client)) for client in clients]
        examples = self.job.fit.epochs * sum(held) / max(1, len(held))
        return {
            "bytes_up": bool(held) * (sum(sizes[n] for n in returned) + examples * self.traffic.up),
            "bytes_down": sum(sizes.values()) + examples * self.traffic.down,
        }

    def _test(self, progress: Progress) -> dict[str, float]:
        part, trainer = self.job.binding.validation, self.trainer
        if not part:
            return {}
        for metric in trainer.metrics.values():
            metric.reset_state()
        size = max(_TEST_BATCH, self.job.fit.batch_size)
        batches = np.split(np.arange(part.start, part.stop), range(size, len(part), size))
        sums = {"loss": 0.0 if self.worker else trainer.updater.penalty() * len(part)}
        for rows in batches[self.worker :: self.job.fit.replicas]:
            progress.check()
            sums = added([sums, {k: v * len(rows) for k, v in trainer.assess(part, rows).items()}])
        losses = {k: v / len(part) for k, v in added(self.everyone.gather(sums)).items()}
        return {f"val_{k}": v for k, v in (losses | trainer.pooled_metrics(self.everyone)).items()}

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
