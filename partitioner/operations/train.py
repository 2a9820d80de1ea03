"""Train a model as a pipeline of processes."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, SkipValidation

from partitioner.data.file import ReadingOptions, with_options
from partitioner.data.reading import read_data
from partitioner.deferred import Deferred
from partitioner.execution.cores import available_cores, share_cores
from partitioner.execution.processes.task import Task
from partitioner.files import PathLike
from partitioner.graph.graph import Graph
from partitioner.operations.base import DataSet, OnPlan
from partitioner.operations.profile import settle_auto
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.spec import (
    Flag,
    Role,
    Writes,
    option,
)
from partitioner.training import checkpoints, checks, launch, report
from partitioner.training.fit import Fit
from partitioner.training.peers import connect_ranks
from partitioner.training.saving import Line

if TYPE_CHECKING:
    from partitioner.training import loop
else:
    loop = Deferred("partitioner.training.loop")


DATA_OPTION = option("Data", "A file, a folder of images, or a built-in set.")


class Learning(OnPlan, Fit, ReadingOptions):
    """What training and federated training share."""

    runs_pipeline = True
    stores_defaults = False

    data: Annotated[DataSet, DATA_OPTION, Role.DATA] = Field(kw_only=False)
    out: Annotated[PathLike, SkipValidation, Writes("trained.keras", "trained")] = Field(
        kw_only=False
    )
    checkpoint_dir: Annotated[
        PathLike | None,
        SkipValidation,
        option("Checkpoints", "Else OUT.checkpoints, until success."),
        Flag(metavar="DIR"),
        Role.LOCAL,
    ] = None
    resume: Annotated[bool, option("Resume", "Go on from the last checkpoint."), Role.LOCAL] = False


class Spec(Learning):
    """Train the model as a pipeline, to the same weights as unsplit training."""

    command = "train"

    def check(self, graph: Graph, plan: Plan) -> None:
        checks.check_training(graph, plan, self)


Result = report.TrainingResult


def run(spec: Spec) -> Result:
    """Train, write the model to the .keras file `out`, and return the history and measurements.

    `data` is a file, a folder of images, a `DataFile`, a built-in set's name, a dict of arrays, or
    `(x, y)`. Checkpoints go to `checkpoint_dir`; without one they lie beside `out` until the run
    succeeds.
    """
    fit, data = spec.only(Fit), with_options(spec.data, dict(spec))
    loaded, progress = spec.open()
    graph = loaded.graph
    plan = spec.checked_plan(graph)
    with progress.span(0, 0):
        plan = settle_auto(loaded, plan, fit.batch_size, True, progress)
    with launch.workspace(loaded, data, spec.out, spec.checkpoint_dir) as (folder, saves):
        progress.update(0, "Reading the data")
        with progress.span(0, 0.02):
            table = read_data(data, folder, graph, fit, progress)
        with progress.span(0.02, 0.08):
            job = launch.prepare_job(loaded, plan, fit, data, table, folder, saves, progress)
        start = launch.starting_position(job, spec.resume)
        job = launch.hold_out(job, table, start.stratified)
        cores = available_cores()
        notes = report.notices(job, len(cores), start, checkpoints.exists(saves))
        for note in notes:
            progress.notice(note)
        estimates = summarise_plan(graph, plan, fit.batch_size, training=True)["stages"]
        loads = [stage["time_ms"] or 1.0 for stage in estimates] * fit.replicas
        wanted = [stage.machine.threads for stage in job.stages] * fit.replicas
        with progress.span(0.08, 0.97), launch.executor_of(job, progress) as executor:
            progress.update(start.epoch / fit.epochs, "Starting the stages")
            connections = connect_ranks(job, executor.channel)

            def task_for(rank: int, keeper: Line | None) -> Task[Any]:
                return Task(
                    loop.train_stage,
                    job=job,
                    rank=rank,
                    start=start,
                    keeper=keeper,
                    connections=connections[rank],
                )

            shares = share_cores(loads, cores, wanted)
            processes = launch.run_ranks(executor, job, task_for, start, shares, "replica")
        with progress.span(0.97, 1):
            end = launch.save_result(loaded, job, progress)
    return report.compose(job, end, processes, notes, table)
