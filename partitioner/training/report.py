"""What a training run tells its user, before and after."""

from typing import Any, NotRequired, cast

from typing_extensions import TypedDict

from partitioner.data.table import DataContents, Table
from partitioner.training.checkpoints import Position
from partitioner.training.job import TrainingJob
from partitioner.wording import plural


class ProcessUsage(TypedDict):
    """One process of a run. `machine` names its node, on a cluster."""

    stage: int
    target: str
    cores: list[int]
    machine: NotRequired[str]
    peak_memory_bytes: int
    memory_above_idle_bytes: int


class Recomputation(TypedDict):
    measured_extra_ms: float
    estimated_saved_bytes: int


class TrainedStage(ProcessUsage):
    replica: int
    pid: int
    busy_ms: float
    waiting_ms: float
    recomputation: Recomputation | None


class LearningResult(TypedDict):
    """What the results of pipelined and federated training share."""

    basis: str
    summary: str
    notes: list[str]
    classes: list[str]
    # Absent from results of version 0.1.0.
    data: NotRequired[DataContents | None]


class TrainingResult(LearningResult):
    history: dict[str, list[float]]
    samples_per_second: float | None
    timed_steps: int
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
    timeline: list[dict[str, Any]]


def common_result(summary: str, notes: list[str], table: Table) -> LearningResult:
    return {
        "basis": "measured",
        "summary": summary,
        "notes": notes,
        "classes": list(table.classes),
        "data": table.contents,
    }


def notices(job: TrainingJob, cores: int, start: Position, has_checkpoint: bool) -> list[str]:
    notes, fit = list(job.binding.notes), job.fit
    if len(job.ranks) > cores and not any(stage.machine.resource for stage in job.stages):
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
    notes += unused_settings(job)
    if start.saved_in:
        notes.append(
            f"Resuming from the checkpoint at epoch {start.epoch + 1}, step {start.step + 1}."
        )
    elif has_checkpoint:
        notes.append("An earlier checkpoint will be replaced. To go on from it, stop and resume.")
    return notes


def unused_settings(job: TrainingJob) -> list[str]:
    if any(stage.halved or stage.machine.is_emulated for stage in job.stages):
        return ["Training neither emulates links and slower devices, nor halves transfers."]
    return []


def compose(
    job: TrainingJob, end: Position, processes: list[dict[str, Any]], notes: list[str], table: Table
) -> TrainingResult:
    timelines = [process.pop("timeline") for process in processes][: len(job.stages)]
    origin = min((span[2] for spans in timelines for span in spans), default=0.0)
    rate, timed_steps = processes[0]["samples_per_second"], processes[0]["timed_steps"]
    stages = [
        {
            "stage": stage,
            "replica": replica,
            "target": job.stages[stage].runtime,
            **{k: v for k, v in process.items() if k not in ("samples_per_second", "timed_steps")},
        }
        for (replica, stage), process in zip(job.ranks, processes, strict=True)
    ]
    busy, waiting = (sum(stage[key] for stage in stages) for key in ("busy_ms", "waiting_ms"))
    bubble = waiting / (busy + waiting) if busy else 0.0
    return {
        **common_result(_sentence(stages, bubble, end), notes, table),
        "history": end.history,
        "samples_per_second": rate,
        "timed_steps": timed_steps,
        "steps": end.total_steps,
        "skipped_steps": end.skipped_steps,
        "loss_scale": end.loss_scale,
        "loss": {objective.output: objective.loss for objective in job.objectives},
        "batch_size": job.fit.batch_size,
        "micro_batches": job.micro_batches,
        "schedule": job.fit.schedule,
        "replicas": job.fit.replicas,
        "bubble": bubble,
        "stages": cast(list[TrainedStage], stages),
        "timeline": [
            {
                "stage": stage,
                "batch": number + 1,
                "action": action,
                "start_ms": (start - origin) * 1e3,
                "end_ms": (finish - origin) * 1e3,
            }
            for stage, spans in enumerate(timelines)
            for action, number, start, finish in spans
        ],
    }


def _sentence(stages: list[dict[str, Any]], bubble: float, end: Position) -> str:
    shown = [name for name in end.history if name.endswith("accuracy") or name == "loss"]
    figures = ", ".join(f"{name} {end.history[name][-1]:.3g}" for name in shown)
    sentence = f"After {plural(end.epoch, 'epoch')}: {figures}."
    if len({stage["stage"] for stage in stages}) == 1:
        return sentence
    slowest = max(stages, key=lambda stage: stage["busy_ms"])["stage"] + 1
    return (
        f"{sentence} Stage {slowest} limits the pipeline, and stages wait {bubble:.0%} of the time."
    )
