"""Train a model as a pipeline of processes."""

from typing import Any

from partitioner.model import Model, PathLike, load
from partitioner.pipeline.cores import available_cores, share_cores
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.progress import Progress
from partitioner.training import checkpoints, checks, report, runs
from partitioner.training.data.file import Data, other_options, with_options
from partitioner.training.data.reading import read_data
from partitioner.training.fit import Fit
from partitioner.training.peers import connect_ranks
from partitioner.tuning.profile import settle_auto


def train(
    model: Model | PathLike | Any,
    plan: Plan | None,
    data: Data,
    out: PathLike,
    *,
    checkpoint_dir: PathLike | None = None,
    resume: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Train, write the model to the .keras file `out`, and return the history and measurements.

    `data` is a file, a folder of images, a `DataFile`, a built-in set's name, a dict of arrays, or
    `(x, y)`. `options` are the fields of `partitioner.training.fit.Fit` and of `DataFile`.
    Checkpoints go to `checkpoint_dir`; without one they lie beside `out` until the run succeeds.
    """
    progress, fit = progress or Progress(), Fit(**other_options(options))
    data = with_options(data, options)
    loaded = load(model, progress=progress)
    graph = loaded.graph
    plan = (plan or Plan.from_markers(graph)).checked(graph)
    checks.check_training(graph, plan, fit)
    with progress.span(0, 0):
        plan = settle_auto(loaded, plan, fit.batch_size, True, progress)
    with runs.workspace(loaded, data, out, checkpoint_dir) as (folder, saves):
        progress.update(0, "Reading the data")
        with progress.span(0, 0.02):
            table = read_data(data, folder, graph, fit, progress)
        with progress.span(0.02, 0.08):
            job = runs.prepare_job(loaded, plan, fit, data, table, folder, saves, progress)
        start = runs.starting_position(job, resume)
        job = runs.hold_out(job, table, start.stratified)
        cores = available_cores()
        notes = report.notices(job, len(cores), start, checkpoints.exists(saves))
        for note in notes:
            progress.notice(note)
        estimates = summarise_plan(graph, plan, fit.batch_size, training=True)["stages"]
        loads = [stage["time_ms"] or 1.0 for stage in estimates] * fit.replicas
        wanted = [stage.placement.threads for stage in job.stages] * fit.replicas
        with progress.span(0.08, 0.97), runs.executor_of(job, progress) as executor:
            progress.update(start.epoch / fit.epochs, "Starting the stages")
            arguments = [{"connections": own} for own in connect_ranks(job, executor.channel)]
            task, shares = (
                "partitioner.training.loop:train_stage",
                share_cores(loads, cores, wanted),
            )
            processes = runs.run_ranks(executor, job, task, arguments, start, shares, "replica")
        with progress.span(0.97, 1):
            end = runs.assemble(loaded, job, progress)
    return {**report.compose(job, end, processes), "notes": notes, **runs.describe_data(table)}
