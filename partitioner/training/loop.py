"""The training loop. Every process runs it, and they meet once a step. The first one reports."""

import math
import os
import statistics
import time
from typing import Any

import numpy as np

from partitioner.data.batches import epoch_order
from partitioner.errors import StagecutError
from partitioner.execution.cores import available_cores
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.schedule import SCHEDULES, most_in_flight
from partitioner.plan import runtimes
from partitioner.progress import Progress
from partitioner.training import checkpoints
from partitioner.training.checkpoints import Position
from partitioner.training.job import TrainingJob
from partitioner.training.peers import Connections
from partitioner.training.saving import Line, Saver
from partitioner.training.stage import StageTrainer, added, running_stage

_WARM_UP_STEPS = 2
_REPORT_SECONDS = 0.5
# As in Keras' LossScaleOptimizer.
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE_SCALE = 2.0**15, 2000


def train_stage(
    progress: Progress,
    job: TrainingJob,
    rank: int,
    connections: Connections,
    start: Position,
    keeper: Line | None,
) -> dict[str, Any]:
    meter = MemoryMeter()
    with running_stage(job, rank):
        trainer = StageTrainer(job, rank, connections)
        saver = Saver(job, rank, trainer.peers, keeper)
        loop = _Loop(progress if rank == 0 else Progress(), job, trainer, saver, start)
        loop.run()
        measured = {"pid": os.getpid(), "cores": available_cores(), **meter.report()}
        return {**measured, **loop.timings(), "recomputation": loop.price_recomputation()}


class _Loop:
    def __init__(
        self,
        progress: Progress,
        job: TrainingJob,
        trainer: StageTrainer,
        saver: Saver,
        at: Position,
    ) -> None:
        self._progress, self._job, self._trainer, self._at = progress, job, trainer, at
        self._saver = saver
        self._scales_loss = any(runtimes.get(s.runtime).precision == "float16" for s in job.stages)
        self._steps_an_epoch = math.ceil(len(job.binding.training) / job.fit.batch_size)
        self._began = self._saved_at = self._reported_at = time.monotonic()
        self._steps_run = 0
        self._timed: dict[str, float] = {}
        self._recent: dict[str, float] = {}
        self._timeline: list[Any] = []
        if at.saved_in:
            folder, index = job.checkpoint_folder, trainer.index
            trainer.restore(
                *(
                    checkpoints.state_file(folder, at.saved_in, r, index)
                    for r in (0, trainer.replica)
                )
            )
        elif self._scales_loss:
            at.loss_scale = _FIRST_LOSS_SCALE
        trainer.passes.loss_scale.assign(at.loss_scale)

    def run(self) -> None:
        at, fit = self._at, self._job.fit
        while at.epoch < fit.epochs:
            order = epoch_order(self._job.binding.training, fit.shuffle, fit.seed, at.epoch)
            while at.step < self._steps_an_epoch:
                self._step(order[at.step * fit.batch_size :][: fit.batch_size])
            self._end_epoch()

    def _step(self, rows: Any) -> None:
        at, trainer = self._at, self._trainer
        started = time.monotonic()
        self._progress.check()
        sums = trainer.learn(rows, at.epoch)
        wishes = {
            "save": started - self._saved_at >= self._job.fit.checkpoint_seconds,
            # Long runs report less often, so that their charts stay light.
            "report": started - self._reported_at
            >= max(_REPORT_SECONDS, (started - self._began) / 100),
        }
        gathered = trainer.peers.gather([sums, wishes])
        totals, wishes = added([own for own, _ in gathered]), gathered[0][1]
        norm = math.sqrt(totals.pop("squared_norm")) / at.loss_scale
        self._update(totals["loss"], norm)
        at.step, at.total_steps, at.seen = at.step + 1, at.total_steps + 1, at.seen + len(rows)
        at.loss_sums = added([at.loss_sums, {k: v * len(rows) for k, v in totals.items()}])
        self._time_step(len(rows), time.monotonic() - started, totals["loss"])
        if wishes["report"]:
            self._report()
        if wishes["save"] and at.step < self._steps_an_epoch:
            self._checkpoint()

    def _update(self, loss: float, norm: float) -> None:
        """Every process has the same two numbers, and so comes to the same decision."""
        at, trainer, scale = self._at, self._trainer, self._at.loss_scale
        if math.isfinite(loss) and math.isfinite(norm):
            limit = self._job.fit.global_clipnorm
            trainer.update((limit / norm if limit and norm > limit else 1) / scale)
            at.steps_at_scale += 1
            if self._scales_loss and at.steps_at_scale >= _STEPS_TO_DOUBLE_SCALE:
                at.loss_scale, at.steps_at_scale = scale * 2, 0
        elif self._scales_loss and math.isfinite(loss) and scale > 1:
            trainer.updater.discard()
            at.loss_scale, at.steps_at_scale, at.skipped_steps = scale / 2, 0, at.skipped_steps + 1
        else:
            raise self._diverged("loss" if not math.isfinite(loss) else "gradient")
        if at.loss_scale != scale:
            trainer.passes.loss_scale.assign(at.loss_scale)

    def _diverged(self, what: str) -> StagecutError:
        kept = (
            "The last good checkpoint is kept."
            if self._at.saved_in
            else "No checkpoint was due yet."
        )
        return StagecutError(
            "loss_diverged",
            f"The {what} became NaN or infinite in epoch {self._at.epoch + 1}, step "
            f"{self._at.step + 1}. {kept} Lower the learning rate, clip the gradients, or scale "
            "the data.",
        )

    def _time_step(self, samples: int, seconds: float, loss: float) -> None:
        self._steps_run += 1
        if self._steps_run <= _WARM_UP_STEPS + 1:
            self._timed.clear()
        spans = self._trainer.spans
        busy = sum(end - start for *_, start, end in spans)
        step = {"steps": 1, "samples": samples, "seconds": seconds, "busy": busy}
        self._timed = added([self._timed, step])
        self._recent = added([self._recent, step, {"loss": loss * samples}])
        if samples == self._job.fit.batch_size or not self._timeline:
            self._timeline = spans

    def _report(self) -> None:
        at, recent, epochs = self._at, self._recent, self._job.fit.epochs
        metrics = self._trainer.pooled_metrics(self._trainer.peers)
        done = at.epoch + at.step / self._steps_an_epoch
        message = f"Epoch {at.epoch + 1} of {epochs}, step {at.step} of {self._steps_an_epoch}"
        self._progress.update(done / epochs, message)
        values = {"loss": recent["loss"] / recent["samples"], **metrics}
        rate = recent["samples"] / recent["seconds"]
        self._progress.metric(series="step", epoch=done, values=values, samples_per_second=rate)
        recent.clear()
        self._reported_at = time.monotonic()

    def _closing_figures(self, loss_sums: dict[str, float], samples: int) -> dict[str, float]:
        figures = {
            **{name: total / samples for name, total in loss_sums.items()},
            **self._trainer.pooled_metrics(self._trainer.peers),
        }
        for metric in self._trainer.metrics.values():
            metric.reset_state()
        return figures

    def _end_epoch(self) -> None:
        at, trainer, size = self._at, self._trainer, self._job.fit.batch_size
        figures = self._closing_figures(at.loss_sums, at.seen)
        if part := self._job.binding.validation:
            sums = {"loss": trainer.updater.penalty() * len(part)}
            for rows in np.split(np.arange(part.start, part.stop), range(size, len(part), size)):
                self._progress.check()
                sums = added(
                    [sums, {k: v * len(rows) for k, v in trainer.assess(part, rows).items()}]
                )
            held_out = self._closing_figures(added(trainer.peers.gather(sums)), len(part))
            figures |= {f"val_{name}": value for name, value in held_out.items()}
        for name, value in figures.items():
            at.history.setdefault(name, []).append(value)
        at.epoch, at.step, at.seen, at.loss_sums = at.epoch + 1, 0, 0, {}
        self._checkpoint()
        self._progress.metric(series="epoch", epoch=at.epoch, values=figures)

    def _checkpoint(self) -> None:
        if not self._saver.save(self._at, self._trainer.save):
            raise self._diverged("weights")
        self._saved_at = time.monotonic()

    def timings(self) -> dict[str, Any]:
        """Without the steps of warm-up, validation and checkpoints."""
        timed = {"steps": 0, "seconds": 0.0, "busy": 0.0, **self._timed}
        return {
            "samples_per_second": timed["samples"] / timed["seconds"] if timed["steps"] else None,
            "timed_steps": int(timed["steps"]),
            "busy_ms": 1e3 * timed["busy"] / max(1, timed["steps"]),
            "waiting_ms": 1e3 * (timed["seconds"] - timed["busy"]) / max(1, timed["steps"]),
            "timeline": self._timeline,
        }

    def price_recomputation(self) -> dict[str, float] | None:
        """Run one micro-batch both ways. Training is over and saved, so nothing is disturbed."""
        trainer, job = self._trainer, self._job
        if trainer.last_backward is None or trainer.replica or trainer.index in job.must_recompute:
            return None
        inputs, lessons, incoming = trainer.last_backward
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for recompute in (True, False) * 4:
            started = time.monotonic()
            trainer.passes.backward(trainer.passes.forward(inputs, lessons, recompute)[2], incoming)
            seconds[recompute].append(time.monotonic() - started)
        # One graph for both passes can beat two, and then recomputing costs nothing.
        extra = max(0, statistics.median(seconds[True][1:]) - statistics.median(seconds[False][1:]))
        order = SCHEDULES[job.fit.schedule](len(job.stages), job.micro_batches)[trainer.index]
        # The micro-batch that is being recomputed has its activations all the same.
        spared = most_in_flight(order) - 1
        return {
            "measured_extra_ms": 1e3 * extra * job.micro_batches,
            "estimated_saved_bytes": spared
            * trainer.passes.activation_bytes(inputs, lessons, incoming),
        }
