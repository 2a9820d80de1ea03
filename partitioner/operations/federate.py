"""Train a model over simulated clients."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, StrictBool, model_validator

from partitioner.data.file import with_options
from partitioner.data.reading import needs_of, read_data
from partitioner.deferred import Deferred
from partitioner.execution.cores import available_cores, share_cores
from partitioner.execution.processes.task import Task
from partitioner.graph.graph import Graph
from partitioner.operations.base import DataSet
from partitioner.operations.profile import settle_auto
from partitioner.operations.train import DATA_OPTION, Learning
from partitioner.plan.plan import Plan
from partitioner.progress import Progress
from partitioner.spec import (
    Flag,
    JobLimit,
    Number,
    Role,
    invalid,
    option,
)
from partitioner.training import fingerprint, launch
from partitioner.training.checkpoints import Position
from partitioner.training.checks import MOST_PROCESSES
from partitioner.training.federated import report
from partitioner.training.federated.costs import traffic_of
from partitioner.training.federated.division import Division, class_numbers, describe, divide
from partitioner.training.federated.federation import Federation, check_federation
from partitioner.training.fit import Fit, Optimizer, Schedule
from partitioner.training.job import TrainingJob
from partitioner.training.peers import Connections, connect_peers, connect_ranks
from partitioner.training.saving import Line

if TYPE_CHECKING:
    from partitioner.training.federated import rounds
else:
    rounds = Deferred("partitioner.training.federated.rounds")

# Every two workers exchange their sums, so more than this gains little.
_MOST_WORKERS_UNASKED = 8


PRESETS: dict[str, dict[str, Any]] = {
    "cifar100": {
        "data": "cifar100",
        "clients": 500,
        "clients_per_round": 10,
        "partition": "dirichlet",
        "alpha": 0.1,
        "batch_size": 20,
        "learning_rate": 0.1,
        **dict.fromkeys(("crop", "flip", "standardise"), True),
    }
}


class Spec(Learning, Federation):
    """Train over simulated clients. With several stages, the first is theirs."""

    command = "federate"

    data: Annotated[DataSet | None, DATA_OPTION, Role.DATA] = Field(kw_only=False)  # type: ignore[assignment]
    preset: Annotated[Literal["cifar100"] | None, option("Preset", "A known task's options.")] = (
        None
    )
    optimizer: Annotated[Optimizer, option("Clients' optimizer")] = "sgd"
    epochs: Annotated[
        int,
        option("Local epochs", "A client's, each round.", ge=1),
        Flag("--epochs --local-epochs"),
        JobLimit(100_000),
    ] = 1
    micro_batches: Annotated[int | None, option("Micro-batches", ge=1)] = 1
    schedule: Annotated[Schedule, Role.PYTHON_ONLY] = "1f1b"
    replicas: Annotated[int, Role.PYTHON_ONLY] = 1
    recompute: Annotated[StrictBool | Sequence[int], Role.PYTHON_ONLY] = False
    checkpoint_seconds: Annotated[Number, Field(ge=0), Role.PYTHON_ONLY] = 60.0

    @model_validator(mode="before")
    @classmethod
    def _over_preset(cls, options: dict[str, Any]) -> dict[str, Any]:
        given = {key: value for key, value in options.items() if value is not None}
        if "replicas" in given:
            raise invalid("A client has no replicas. Use `workers` to train clients side by side.")
        if "data" not in given and "preset" not in given:
            raise invalid("Give the data to train on, or a preset.")
        preset = PRESETS.get(str(given.get("preset")), {})
        return {"model": None, "plan": None, "data": None, **preset, **given}

    def check(self, graph: Graph, plan: Plan) -> None:
        check_federation(graph, plan, self)


Result = report.FederatedResult


def run(spec: Spec) -> Result:
    """Run federated averaging, and write the server's model to the .keras file `out`.

    With several stages, the first is the clients' and the rest are the server's. The options of
    `train` here describe a client's local training. A `preset` gives those that are left out.
    """
    began, data = time.monotonic(), with_options(spec.data, dict(spec))
    fit, federation = spec.only(Fit), spec.only(Federation)
    loaded, progress = spec.open()
    graph = loaded.graph
    plan = spec.checked_plan(graph)
    with progress.span(0, 0):
        plan = settle_auto(loaded, plan, fit.batch_size, True, progress)
    with launch.workspace(loaded, data, spec.out, spec.checkpoint_dir) as (folder, saves):
        progress.update(0, "Reading the data")
        needs = needs_of(graph, group_column=federation.client_column)
        with progress.span(0, 0.02):
            table = read_data(data, folder, graph, fit, progress, needs)
        with progress.span(0.02, 0.08):
            job = launch.prepare_job(loaded, plan, fit, data, table, folder, saves, progress)
        job = replace(
            job, fingerprint=fingerprint.of_federation(job.fingerprint, fit.epochs, federation)
        )
        start = launch.starting_position(job, spec.resume)
        job = launch.hold_out(job, table, start.stratified)
        part = job.binding.training
        classes = class_numbers(part, folder)
        division = divide(federation, table, part, folder, classes, fit.seed)
        job = _for_workers(job, federation, len(division))
        notes, holdings = report.notices(job, federation, start), describe(division, classes, part)
        for note in notes:
            progress.notice(note)
        progress.metric(series="division", **holdings)
        with progress.span(0.08, 0.97):
            processes = _run(job, federation, division, start, progress)
        with progress.span(0.97, 1):
            end = launch.save_result(loaded, job, progress)
    return report.compose(
        job, federation, len(division), end, processes, began, holdings, notes, table
    )


def _for_workers(job: TrainingJob, federation: Federation, clients: int) -> TrainingJob:
    wanted = federation.workers or min(len(available_cores()), _MOST_WORKERS_UNASKED)
    workers = min(wanted, federation.sample_size(clients), MOST_PROCESSES // len(job.stages))
    return job.with_replicas(workers)


def _run(
    job: TrainingJob,
    federation: Federation,
    division: Division,
    start: Position,
    progress: Progress,
) -> list[dict[str, Any]]:
    progress.update(start.epoch / federation.rounds, "Starting the workers")
    workers, pipeline = job.fit.replicas, job.with_replicas(1)
    # A worker's stages take turns, so they can share its cores.
    cores = share_cores([1.0] * workers, available_cores())
    traffic = traffic_of(job)
    with launch.executor_of(job, progress) as executor:
        within = [own for _ in range(workers) for own in connect_ranks(pipeline, executor.channel)]
        across = connect_peers(job, [Connections() for _ in job.ranks], executor.channel)

        def task_for(rank: int, keeper: Line | None) -> Task[Any]:
            return Task(
                rounds.federate_stage,
                job=job,
                rank=rank,
                start=start,
                keeper=keeper,
                federation=federation,
                division=division,
                traffic=traffic,
                within=within[rank],
                across=across[rank],
            )

        shares = [cores[worker] for worker, _ in job.ranks]
        return launch.run_ranks(executor, job, task_for, start, shares, "worker")
