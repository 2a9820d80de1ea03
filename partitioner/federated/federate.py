"""Train a model over simulated clients."""

import hashlib
import time
from dataclasses import replace
from typing import Any

from partitioner.federated import report
from partitioner.federated.costs import traffic_of
from partitioner.federated.division import Division, class_numbers, describe, divide
from partitioner.federated.federation import Federation, check_federation, read_options
from partitioner.model import Model, PathLike, load
from partitioner.pipeline.cores import available_cores, share_cores
from partitioner.plan.plan import Plan
from partitioner.progress import Progress
from partitioner.training import runs
from partitioner.training.checkpoints import Position
from partitioner.training.checks import MOST_PROCESSES
from partitioner.training.data.file import Data
from partitioner.training.data.reading import needs_of, read_data
from partitioner.training.job import TrainingJob
from partitioner.training.peers import Connections, connect_peers, connect_ranks
from partitioner.tuning.profile import settle_auto

# Every two workers exchange their sums, so more than this gains little.
_MOST_WORKERS_UNASKED = 8


def federate(
    model: Model | PathLike | Any,
    plan: Plan | None,
    data: Data | None,
    out: PathLike,
    *,
    checkpoint_dir: PathLike | None = None,
    resume: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Run federated averaging, and write the server's model to the .keras file `out`.

    With several stages, the first is the clients' and the rest are the server's. `options` are
    `preset`, the fields of `partitioner.federated.federation.Federation`, and those of `train`,
    which here describe a client's local training.
    """
    began, progress = time.monotonic(), progress or Progress()
    source, federation, fit = read_options({"data": data, **options})
    loaded = load(model, progress=progress)
    graph = loaded.graph
    plan = (plan or Plan.from_markers(graph)).checked(graph)
    check_federation(graph, plan, fit)
    with progress.span(0, 0):
        plan = settle_auto(loaded, plan, fit.batch_size, True, progress)
    with runs.workspace(loaded, data, out, checkpoint_dir) as (folder, saves):
        progress.update(0, "Reading the data")
        needs = needs_of(graph, group_column=federation.client_column)
        with progress.span(0, 0.02):
            table = read_data(source, folder, graph, fit, progress, needs)
        with progress.span(0.02, 0.08):
            job = runs.prepare_job(loaded, plan, fit, source, table, folder, saves, progress)
        job = _with_federation(job, federation)
        start = runs.starting_position(job, resume)
        job = runs.hold_out(job, table, start.stratified)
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
            end = runs.assemble(loaded, job, progress)
    return {
        **report.compose(job, federation, len(division), end, processes, began),
        "division": holdings,
        "notes": notes,
        **runs.describe_data(table),
    }


def _with_federation(job: TrainingJob, federation: Federation) -> TrainingJob:
    identity = f"{job.fingerprint} {job.fit.epochs} {replace(federation, rounds=1, workers=None)}"
    return replace(job, fingerprint=hashlib.sha256(identity.encode()).hexdigest())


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
    common = {"federation": federation, "division": division, "traffic": traffic_of(job)}
    with runs.executor_of(job, progress) as executor:
        within = [own for _ in range(workers) for own in connect_ranks(pipeline, executor.channel)]
        across = connect_peers(job, [Connections() for _ in job.ranks], executor.channel)
        arguments = [
            {**common, "within": a, "across": b} for a, b in zip(within, across, strict=True)
        ]
        task, shares = (
            "partitioner.federated.rounds:federate_stage",
            [cores[w] for w, _ in job.ranks],
        )
        return runs.run_ranks(executor, job, task, arguments, start, shares, "worker")
