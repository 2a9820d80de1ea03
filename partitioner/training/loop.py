"""The training loop. Every process runs it, and they meet now and then. The first one reports."""

import math
import os
import statistics
import time
from collections import defaultdict
from typing import Any

from partitioner.data.batches import epoch_order, in_batches
from partitioner.errors import StagecutError
from partitioner.execution.benchmark.trace import Span
from partitioner.execution.memory import MemoryMeter
from partitioner.execution.schedule import most_in_flight
from partitioner.plan import runtimes
from partitioner.progress import Progress
from partitioner.training.job import TrainingJob
from partitioner.training.peers import Connections
from partitioner.training.report import Recomputation, StageReport
from partitioner.training.saving import Duplex, Saver
from partitioner.training.stage import (
    StageTrainer,
    accumulate,
    process_usage,
    running_stage,
    sum_by_name,
)

_WARM_UP_STEPS = 2
_REPORT_SECONDS = 0.5
_MOST_STEPS_APART, _MOST_SECONDS_APART = 8, 3.0
# As in Keras' LossScaleOptimizer.
_FIRST_LOSS_SCALE, _STEPS_TO_DOUBLE_SCALE = 2.0**15, 2000


def train_stage(
    progress: Progress, job: TrainingJob, rank: int, connections: Connections, writer: Duplex | None
) -> StageReport:
    meter = MemoryMeter()
    with running_stage(job, rank):
        trainer = StageTrainer(job, rank, connections)
        saver = Saver(job, rank, trainer.peers, writer)
        loop = _Loop(progress if rank == 0 else Progress(), job, trainer, saver)
        loop.run()
        return loop.stage_report(meter)


class _Loop:
    def __init__(
        self, progress: Progress, job: TrainingJob, trainer: StageTrainer, saver: Saver
    ) -> None:
        self._progress, self._job, self._trainer, self._saver = progress, job, trainer, saver
        self._at = at = job.start
        self._scales_loss = any(runtimes.get(s.runtime).precision == "float16" for s in job.stages)
        # Then no stage can update before all have met.
        self._needs_norm = self._scales_loss or bool(job.fit.global_clipnorm)
        self._steps_apart = 1
        self._steps_an_epoch = math.ceil(len(job.binding.training) / job.fit.batch_size)
        self._began = self._saved_at = self._reported_at = time.monotonic()
        self._steps_run = 0
        self._timed: dict[str, float] = defaultdict(float)
        self._recent: dict[str, float] = {}
        self._timeline: list[Span] = []
        if at.saved_in:
            trainer.restore(at.saved_in)
        elif self._scales_loss:
            at.loss_scale = _FIRST_LOSS_SCALE
        trainer.passes.loss_scale.assign(at.loss_scale)

    def run(self) -> None:
        at, fit = self._at, self._job.fit
        while at.epoch < fit.epochs:
            order = epoch_order(self._job.binding.training, fit.shuffle, fit.seed, at.epoch)
            while at.step < self._steps_an_epoch:
                rows = order[at.step * fit.batch_size :][: self._steps_apart * fit.batch_size]
                self._run_to_meeting(in_batches(rows, fit.batch_size))
            self._end_epoch()

    def _run_to_meeting(self, batches: list[Any]) -> None:
        """Between meetings, the first stage begins a step while the others end the one before."""
        at, trainer = self._at, self._trainer
        started, sums, timelines = time.monotonic(), [], []
        for rows in batches:
            self._progress.check()
            sums.append(trainer.compute_gradients(rows, at.epoch))
            timelines.append(trainer.device.spans)
            if not self._needs_norm:
                trainer.update(1)
        agenda = self._agenda((time.monotonic() - started) / len(batches))
        all_sums, agendas = zip(*trainer.peers.gather([sums, agenda]), strict=True)
        agenda, loss_sum = agendas[0], 0.0  # the leader's clock decides
        for rows, parts in zip(batches, zip(*all_sums, strict=True), strict=True):
            totals = sum_by_name(parts)
            self._conclude(totals["loss"], math.sqrt(totals.pop("squared_norm")) / at.loss_scale)
            at.step, at.total_steps, at.seen = at.step + 1, at.total_steps + 1, at.seen + len(rows)
            accumulate(at.loss_sums, totals, len(rows))
            loss_sum += totals["loss"] * len(rows)
        self._time_steps(batches, timelines, time.monotonic() - started, loss_sum)
        if not self._needs_norm and self._steps_run >= _WARM_UP_STEPS:
            # A frozen first stage runs ahead, and does not know how long a step takes.
            self._steps_apart = min(own["steps_apart"] for own in agendas)
        if agenda["report"]:
            self._report()
        if agenda["save"] and at.step < self._steps_an_epoch:
            self._checkpoint()

    def _agenda(self, step_seconds: float) -> dict[str, int]:
        """What is due at this meeting, and how many steps may pass until the next."""
        moment = time.monotonic()
        until_saving = self._saved_at + self._job.fit.checkpoint_seconds - moment
        steps = int(min(_MOST_SECONDS_APART, until_saving) / step_seconds)
        # Long runs report less often, so that their charts stay light.
        report_seconds = max(_REPORT_SECONDS, (moment - self._began) / 100)
        return {
            "save": until_saving <= 0,
            "report": moment - self._reported_at >= report_seconds,
            "steps_apart": min(max(1, steps), _MOST_STEPS_APART),
        }

    def _conclude(self, loss: float, norm: float) -> None:
        """Every process has the same two numbers, and so comes to the same decision."""
        at, trainer, scale = self._at, self._trainer, self._at.loss_scale
        if math.isfinite(loss) and math.isfinite(norm):
            if self._needs_norm:
                trainer.update(self._job.fit.clip_factor(norm) / scale)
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
        at = self._at
        kept = "The last good checkpoint is kept." if at.saved_in else "No checkpoint was due yet."
        return StagecutError(
            "loss_diverged",
            f"The {what} became NaN or infinite in epoch {at.epoch + 1}, step {at.step + 1}. "
            f"{kept} Lower the learning rate, clip the gradients, or scale the data.",
        )

    def _time_steps(
        self, batches: list[Any], timelines: list[list[Span]], seconds: float, loss_sum: float
    ) -> None:
        if self._steps_run <= _WARM_UP_STEPS:
            self._timed.clear()
        self._steps_run += len(batches)
        spent = sum_by_name(
            {span.get("direction", "busy"): span["end_ms"] - span["start_ms"]}
            for spans in timelines
            for span in spans
        )
        steps = {"steps": len(batches), "samples": sum(map(len, batches)), "seconds": seconds}
        accumulate(self._timed, {**steps, **spent})
        accumulate(self._recent, {**steps, "loss": loss_sum})
        for rows, spans in zip(batches, timelines, strict=True):
            if len(rows) == self._job.fit.batch_size or not self._timeline:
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

    def _end_epoch(self) -> None:
        at, trainer = self._at, self._trainer
        figures = trainer.closing_figures(at.loss_sums, at.seen, trainer.peers)
        if part := self._job.binding.validation:
            batches = in_batches(part.rows, self._job.fit.batch_size)
            penalty = trainer.updater.penalty()
            figures |= trainer.validate(part, batches, trainer.peers, penalty, self._progress)
        at.record(figures)
        at.epoch, at.step, at.seen, at.loss_sums = at.epoch + 1, 0, 0, {}
        self._checkpoint()
        self._progress.metric(series="epoch", epoch=at.epoch, values=figures)

    def _checkpoint(self) -> None:
        if not self._saver.save(self._at, self._trainer.save):
            raise self._diverged("weights")
        self._saved_at = time.monotonic()

    def stage_report(self, meter: MemoryMeter) -> StageReport:
        """Its times leave out the steps of warm-up, validation and checkpoints."""
        timed, steps = self._timed, int(self._timed["steps"])
        return {
            **process_usage(self._trainer.stage, meter),
            "replica": self._trainer.replica,
            "pid": os.getpid(),
            "busy_ms": timed["busy"] / max(1, steps),
            "waiting_ms": (1e3 * timed["seconds"] - timed["busy"]) / max(1, steps),
            "link_ms": max(timed["receiving"], timed["sending"]) / max(1, steps),
            "samples_computed": self._trainer.samples_computed,
            "recomputation": self._price_recomputation(),
            "timings": {
                "samples_per_second": timed["samples"] / timed["seconds"] if steps else None,
                "timed_steps": steps,
                "timeline": self._timeline,
            },
        }

    def _price_recomputation(self) -> Recomputation | None:
        """Run one micro-batch both ways. Training is over and saved, so nothing is disturbed."""
        trainer, job, passes = self._trainer, self._job, self._trainer.passes
        if trainer.first_backward is None or trainer.replica or trainer.index in job.must_recompute:
            return None
        batch, incoming = trainer.first_backward
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for recompute in (True, False) * 4:
            started = time.monotonic()
            passes.backward(passes.forward(batch, recompute)[2], incoming)
            seconds[recompute].append(time.monotonic() - started)
        # One graph for both passes can beat two, and then recomputing costs nothing.
        extra = max(0, statistics.median(seconds[True][1:]) - statistics.median(seconds[False][1:]))
        # The micro-batch that is being recomputed has its activations all the same.
        spared = most_in_flight(job.schedule(job.micro_batches)[trainer.index]) - 1
        return {
            "measured_extra_ms": 1e3 * extra * job.micro_batches * trainer.stage.machine.slowdown,
            "estimated_saved_bytes": spared * passes.activation_bytes(batch, incoming),
        }
