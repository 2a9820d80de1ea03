"""What a federated run tells its user, before and after."""

import math
import statistics
from typing import NotRequired

from typing_extensions import TypedDict

from partitioner.data.table import Table
from partitioner.training.checkpoints import Position
from partitioner.training.federated.division import ClientShares
from partitioner.training.federated.federation import Federation
from partitioner.training.job import TrainingJob
from partitioner.training.report import (
    LearningResult,
    ProcessUsage,
    common_result,
    last_figures,
    target_notes,
)
from partitioner.wording import plural


class FederatedStage(ProcessUsage):
    worker: int


class WorkerReport(FederatedStage):
    """What a process returns. The result takes out when it `started` its rounds."""

    started: NotRequired[float]


class RoundSeconds(TypedDict):
    first: float
    mean: float
    standard_deviation: float


class FederatedResult(LearningResult):
    history: dict[str, list[float | None]]
    samples_per_second: float
    setup_seconds: float
    round_seconds: RoundSeconds
    clients: int
    clients_per_round: int
    partition: str
    server_optimizer: str
    workers: int
    stages: list[FederatedStage]
    division: ClientShares


def notices(job: TrainingJob, federation: Federation) -> list[str]:
    delay = "waits for the emulated links" if job.is_emulated else "takes no time"
    notes = [
        f"Clients are simulated, {job.fit.replicas} at a time, in worker processes. Their traffic "
        f"is counted from tensor sizes, and {delay}.",
        *job.binding.notes,
    ]
    if len(job.stages) > 1:
        notes.append(
            "Split learning: stage 1 is the clients', and the rest is the server's. Inputs stay "
            "with the clients, but their labels reach the last stage."
        )
    if any(job.shared_weights(0, stage) for stage in range(1, len(job.stages))):
        notes.append(
            "The clients and the server share weights, whose gradients also cross at every step "
            "and are not counted."
        )
    notes += target_notes(job)
    if job.is_emulated:
        notes.append(
            "A worker's clients take turns, so a round takes longer than it would with a device "
            "for each."
        )
    if any(facts.decays for facts in job.facts) and not federation.average_statistics:
        notes.append(
            "Batch normalisation's statistics stay as they are, so test figures may be poor. Set "
            "`average_statistics`, or use group normalisation."
        )
    if not job.binding.validation:
        notes.append(
            "The data has no test set. Set `validation_split` to get central test figures."
        )
    if job.start.saved_in:
        notes.append(f"Resuming from the checkpoint after round {job.start.epoch}.")
    return notes


def compose(
    job: TrainingJob,
    federation: Federation,
    clients: int,
    end: Position,
    stages: list[WorkerReport],
    began: float,
    shares: ClientShares,
    notes: list[str],
    table: Table,
) -> FederatedResult:
    # A round in which nobody answered has no loss, and JSON has no NaN.
    history = {
        name: [value if math.isfinite(value) else None for value in values]
        for name, values in end.history.items()
    }
    # The first round also traces the graphs.
    seconds, examples = (end.history[k][1:] or end.history[k] for k in ("seconds", "examples"))
    summary = f"After {plural(end.epoch, 'round')} with {plural(clients, 'simulated client')}"
    return {
        **common_result(job, f"{summary}: {last_figures(end, 'test')}.", notes, table),
        "history": history,
        "samples_per_second": sum(examples) / sum(seconds),
        "setup_seconds": max(stage.pop("started") for stage in stages) - began,
        "round_seconds": {
            "first": end.history["seconds"][0],
            "mean": statistics.fmean(seconds),
            "standard_deviation": statistics.pstdev(seconds),
        },
        "clients": clients,
        "clients_per_round": federation.sample_size(clients),
        "partition": federation.partition,
        "server_optimizer": federation.server_optimizer,
        "workers": job.fit.replicas,
        "stages": list(stages),
        "division": shares,
    }
