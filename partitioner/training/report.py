"""What a training run tells its user, before and after."""

from typing import NotRequired

from typing_extensions import TypedDict

from partitioner.data.table import DataContents, Table
from partitioner.execution.benchmark.trace import Span
from partitioner.execution.memory import MemoryUse
from partitioner.training import checkpoints
from partitioner.training.checkpoints import Position
from partitioner.training.job import TrainingJob
from partitioner.wording import plural

_CLEARLY_SLOWER = 1.05


class ProcessUsage(MemoryUse):
    """One process of a run. `machine` names its node, on a cluster."""

    stage: int
    target: str
    cores: list[int]
    machine: NotRequired[str]


class Recomputation(TypedDict):
    measured_extra_ms: float
    estimated_saved_bytes: int


class TrainedStage(ProcessUsage):
    replica: int
    pid: int
    busy_ms: float
    waiting_ms: float
    recomputation: Recomputation | None
    # In forward passes, with validation. Absent from results of version 0.1.0.
    samples_computed: NotRequired[int]
    # How long its emulated link carries in a step, in the busier direction. Absent likewise.
    link_ms: NotRequired[float]


class Timings(TypedDict):
    samples_per_second: float | None
    timed_steps: int
    timeline: list[Span]


class StageReport(TrainedStage):
    """What a process returns. The result takes out its `timings`."""

    timings: NotRequired[Timings]


class LearningResult(TypedDict):
    """What the results of pipelined and federated training share."""

    basis: str
    summary: str
    notes: list[str]
    classes: list[str]
    # Absent from results of version 0.1.0.
    data: NotRequired[DataContents | None]


class TrainingResult(LearningResult, Timings):
    history: dict[str, list[float]]
    steps: int
    skipped_steps: int
    loss_scale: float
    loss: dict[str, str]
    batch_size: int
    micro_batches: int
    schedule: str
    replicas: int
    bubble: float
    stages: list[TrainedStage]


def common_result(job: TrainingJob, summary: str, notes: list[str], table: Table) -> LearningResult:
    return {
        "basis": "emulated" if job.is_emulated else "measured",
        "summary": summary,
        "notes": notes,
        "classes": list(table.classes),
        "data": table.contents,
    }


def notices(job: TrainingJob, cores: int) -> list[str]:
    notes, fit, start = list(job.binding.notes), job.fit, job.start
    if len(job.ranks) > cores and not job.is_on_cluster:
        notes.append(f"{len(job.ranks)} processes share {plural(cores, 'core')}, and take turns.")
    parts = job.micro_batches * fit.replicas
    if parts > 1 and any(facts.decays for facts in job.facts):
        notes.append(
            f"Batch normalisation sees micro-batches of about {max(1, fit.batch_size // parts)} "
            f"samples, not the batch of {fit.batch_size}. The result equals unsplit training that "
            "accumulates gradients over the same micro-batches."
        )
    for stage in sorted(job.must_recompute):
        notes.append(
            f"Stage {stage + 1} recomputes, as XLA cannot keep a recurrent layer's activations."
        )
    notes += target_notes(job)
    if start.saved_in:
        notes.append(
            f"Resuming from the checkpoint at epoch {start.epoch + 1}, step {start.step + 1}."
        )
    elif checkpoints.exists(job.checkpoint_folder):
        notes.append(
            "An earlier checkpoint will be replaced. To continue from it, stop and resume."
        )
    return notes


def target_notes(job: TrainingJob) -> list[str]:
    notes = []
    if job.is_emulated:
        notes.append(
            "Links and slower devices are emulated by waiting, so this run takes longer and its "
            "times are emulated. The weights are the same as without them."
        )
    if any(stage.codings for stage in job.stages):
        notes.append("Training does not shrink transfers: tensors travel as they are.")
    return notes


def _limit(stages: list[StageReport]) -> str:
    slowest = max(stages, key=lambda stage: max(stage["busy_ms"], stage["link_ms"]))
    link = "'s link" if slowest["link_ms"] > slowest["busy_ms"] else ""
    return f"Stage {slowest['stage'] + 1}{link}"


def _against_unsplit(stages: list[StageReport]) -> str:
    """One process would do the work of all stages and replicas in turn, and wait for nothing."""
    first_replica = (stage for stage in stages if stage["replica"] == 0)
    if len({stage["samples_computed"] for stage in first_replica}) > 1:
        return ""  # a frozen stage computed each sample once, which is the split's own gain
    step = max(stage["busy_ms"] + stage["waiting_ms"] for stage in stages)
    work = sum(stage["busy_ms"] for stage in stages)
    if step <= _CLEARLY_SLOWER * work:
        return ""
    return (
        f" That is slower than not splitting, by estimate: a step takes {step:,.1f} ms, and the "
        f"work of all its stages {work:,.1f} ms."
    )


def figure_name(key: str, held_out: str = "validation") -> str:
    """A key of the history, in words."""
    words = key.removeprefix("val_").replace("_", " ")
    return f"{held_out} {words}" if key.startswith("val_") else words


def figure_text(key: str, value: float) -> str:
    if key.endswith("accuracy"):
        return f"{value:.1%}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def last_figures(end: Position, held_out: str = "validation") -> str:
    shown = [key for key in end.history if key.endswith("accuracy") or key == "loss"]
    return ", ".join(
        f"{figure_name(key, held_out)} {figure_text(key, end.history[key][-1])}" for key in shown
    )


def compose(
    job: TrainingJob, end: Position, stages: list[StageReport], notes: list[str], table: Table
) -> TrainingResult:
    timings = [stage.pop("timings") for stage in stages]
    spans = [span for first in timings[: len(job.stages)] for span in first["timeline"]]
    origin = min((span["start_ms"] for span in spans), default=0.0)
    for span in spans:
        span["start_ms"] -= origin
        span["end_ms"] -= origin
    busy = sum(stage["busy_ms"] for stage in stages)
    waiting = sum(stage["waiting_ms"] for stage in stages)
    bubble = waiting / (busy + waiting) if busy else 0.0
    summary = f"After {plural(end.epoch, 'epoch')}: {last_figures(end)}."
    if len(job.stages) > 1:
        summary += (
            f" {_limit(stages)} limits the pipeline, and stages wait {bubble:.0%} of the time."
        )
        # A new head is a stage of its own, whatever the plan says.
        summary += "" if job.fit.new_head else _against_unsplit(stages)
    return {
        **common_result(job, summary, notes, table),
        **timings[0],
        "history": end.history,
        "steps": end.total_steps,
        "skipped_steps": end.skipped_steps,
        "loss_scale": end.loss_scale,
        "loss": {objective.output: objective.loss for objective in job.objectives},
        "batch_size": job.fit.batch_size,
        "micro_batches": job.micro_batches,
        "schedule": job.fit.schedule,
        "replicas": job.fit.replicas,
        "bubble": bubble,
        "stages": list(stages),
        "timeline": spans,
    }
