"""Train a model over simulated clients."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from partitioner.deferred import Deferred
from partitioner.execution.cores import share_cores
from partitioner.execution.processes.task import Task
from partitioner.graph.graph import Graph
from partitioner.operations.base import DataSet
from partitioner.operations.train import DATA_OPTION, Learning
from partitioner.plan.plan import Plan
from partitioner.runtime.channel import OpenChannel
from partitioner.runtime.cores import available_cores
from partitioner.spec import Flag, JobLimit, Number, Options, Role, invalid, option
from partitioner.training.checks import MOST_PROCESSES
from partitioner.training.federated import report
from partitioner.training.federated.division import Division, class_numbers, describe, divide
from partitioner.training.federated.federation import Federation, check_federation
from partitioner.training.fit import Optimizer, Schedule
from partitioner.training.job import TrainingJob
from partitioner.training.peers import connect_peers, connect_ranks
from partitioner.training.saving import Duplex

if TYPE_CHECKING:
    from partitioner.training.federated import rounds
else:
    rounds = Deferred("partitioner.training.federated.rounds")

# Every two workers exchange their sums, so more than this gains little.
_MOST_WORKERS_UNASKED = 8


PRESETS: dict[str, Options] = {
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
    learning_rate: Annotated[Number | None, option("Clients' learning rate", ge=0)] = None
    epochs: Annotated[
        int,
        option("Local epochs", "A client's epochs, each round.", ge=1),
        Flag("--epochs --local-epochs"),
        JobLimit(100_000),
    ] = 1
    micro_batches: Annotated[int | None, option("Micro-batches", ge=1)] = 1
    schedule: Annotated[Schedule, Role.PYTHON_ONLY] = "1f1b"
    replicas: Annotated[int, Role.PYTHON_ONLY] = 1
    recompute: Annotated[StrictBool | Sequence[int], Role.PYTHON_ONLY] = False
    checkpoint_seconds: Annotated[Number, Field(ge=0), Role.PYTHON_ONLY] = 60.0

    @model_validator(mode="wrap")
    @classmethod
    def _over_preset(cls, options: Options, check: Callable[[Options], Self]) -> Self:
        given = {key: value for key, value in options.items() if value is not None}
        if "replicas" in given:
            raise invalid("A client has no replicas. Use `workers` to train clients side by side.")
        if "data" not in given and "preset" not in given:
            raise invalid("Say what to train on, with `data` or `preset`.")
        preset = PRESETS.get(str(given.get("preset")), {})
        return check({"model": None, "plan": None, "data": None, **preset, **given})

    def check(self, graph: Graph, plan: Plan) -> None:
        check_federation(graph, plan, self)


Result = report.FederatedResult


def run(spec: Spec) -> Result:
    """Run federated averaging, and write the server's model to the .keras file `out`.

    With several stages, the first is the clients' and the rest are the server's. The options of
    `train` here describe a client's local training. A `preset` gives those that are left out.
    """
    began, federation = time.monotonic(), spec.only(Federation)
    with spec.prepared(federation) as (launch, job, table):
        progress, part = launch.progress, job.binding.training
        classes = class_numbers(part, launch.folder)
        division = divide(federation, table, part, launch.folder, classes, spec.seed)
        wanted = federation.workers or min(len(available_cores()), _MOST_WORKERS_UNASKED)
        most = min(federation.sample_size(len(division)), MOST_PROCESSES // len(job.stages))
        job = job.with_replicas(min(wanted, most))
        notes, shares = report.notices(job, federation), describe(division, classes, part)
        for note in notes:
            progress.notice(note)
        progress.metric(series="division", **shares)
        # A worker's stages take turns, so they can share its cores.
        by_worker = share_cores([1.0] * job.fit.replicas, available_cores())
        cores = [by_worker[worker] for worker, _ in job.ranks]
        with progress.span(0.08, 0.97):
            progress.update(job.start.epoch / federation.rounds, "Starting the workers")
            tasks = partial(_tasks, job, federation, division)
            stages = launch.run_ranks(job, tasks, cores, "worker")
        end = launch.save_result(job)
    return report.compose(job, federation, len(division), end, stages, began, shares, notes, table)


def _tasks(
    job: TrainingJob,
    federation: Federation,
    division: Division,
    open_channel: OpenChannel,
    writers: Sequence[Duplex | None],
) -> list[Task[report.WorkerReport]]:
    pipelines = [connect_ranks(job.with_replicas(1), open_channel) for _ in range(job.fit.replicas)]
    within = [pipelines[worker][stage] for worker, stage in job.ranks]
    across = connect_peers(job, open_channel)
    return [
        Task(rounds.federate_stage, job, rank, federation, division, *ends)
        for rank, ends in enumerate(zip(within, across, writers, strict=True))
    ]
