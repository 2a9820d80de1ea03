"""Train a model as a pipeline of processes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, SkipValidation

from partitioner.data.file import ReadingOptions, with_options
from partitioner.data.table import Table
from partitioner.deferred import Deferred
from partitioner.execution.cores import share_cores
from partitioner.execution.processes.task import Task
from partitioner.files import PathLike
from partitioner.graph.graph import Graph
from partitioner.operations.base import DataSet, OnPlan
from partitioner.operations.settling import settle_auto
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.runtime.channel import OpenChannel
from partitioner.runtime.cores import available_cores
from partitioner.spec import Flag, Role, Writes, option
from partitioner.training import checks, report
from partitioner.training.federated.federation import Federation
from partitioner.training.fit import Fit
from partitioner.training.job import TrainingJob
from partitioner.training.launch import Launch, launching
from partitioner.training.peers import connect_ranks
from partitioner.training.saving import Duplex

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
        option(
            "Checkpoints", "Where checkpoints go. By default OUT.checkpoints, until it succeeds."
        ),
        Flag(metavar="DIR"),
        Role.LOCAL,
    ] = None
    resume: Annotated[bool, option("Resume", "Continue from the last checkpoint."), Role.LOCAL] = (
        False
    )

    @contextmanager
    def prepared(
        self, federation: Federation | None = None
    ) -> Iterator[tuple[Launch, TrainingJob, Table]]:
        data = with_options(self.data, dict(self))
        model, progress = self.open()
        plan = self.checked_plan(model.graph)
        with progress.span(0, 0):
            plan = settle_auto(model, plan, self.batch_size, True, progress)
        with launching(model, plan, data, self.out, self.checkpoint_dir, progress) as launch:
            yield launch, *launch.prepare(data, self.only(Fit), self.resume, federation)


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
    with spec.prepared() as (launch, job, table):
        progress, cores = launch.progress, available_cores()
        notes = report.notices(job, len(cores))
        for note in notes:
            progress.notice(note)
        estimate = summarise_plan(launch.model.graph, launch.plan, spec.batch_size, training=True)
        loads = [stage["time_ms"] or 1.0 for stage in estimate["stages"]] * spec.replicas
        wanted = [stage.machine.threads for stage in job.stages] * spec.replicas
        shares = share_cores(loads, cores, wanted)
        with progress.span(0.08, 0.97):
            progress.update(job.start.epoch / spec.epochs, "Starting the stages")
            stages = launch.run_ranks(job, partial(_tasks, job), shares, "replica")
        return report.compose(job, launch.save_result(job), stages, notes, table)


def _tasks(
    job: TrainingJob, open_channel: OpenChannel, writers: Sequence[Duplex | None]
) -> list[Task[report.StageReport]]:
    connections = connect_ranks(job, open_channel)
    return [
        Task(loop.train_stage, job, rank, connections[rank], writer)
        for rank, writer in enumerate(writers)
    ]
