"""Train a model as a pipeline of processes."""

import hashlib
import json
import shutil
import tempfile
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from partitioner.bundle.manifest import sha256_of
from partitioner.errors import StagecutError
from partitioner.model import Model, PathLike, load
from partitioner.pipeline.cores import available_cores, share_cores
from partitioner.pipeline.schedule import SCHEDULES, dry_run
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import wire
from partitioner.processes.children import Children, call
from partitioner.progress import Progress
from partitioner.training import checkpoints, checks, report
from partitioner.training.checkpoints import Position
from partitioner.training.data.binding import bind
from partitioner.training.data.reading import Data, read_data
from partitioner.training.data.table import Table
from partitioner.training.fit import Fit
from partitioner.training.job import StageFacts, TrainingJob
from partitioner.training.peers import connect_ranks
from partitioner.tuning.profile import settle_auto

_MAY_CHANGE_ON_RESUMING = (
    *("epochs", "learning_rate", "global_clipnorm", "schedule", "recompute", "checkpoint_seconds"),
)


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

    `data` is a file, a built-in set's name, a dict of arrays, or `(x, y)`. `options` are the fields
    of `partitioner.training.fit.Fit`. Checkpoints go to `checkpoint_dir`; without one they lie
    beside `out` until the run succeeds.
    """
    progress, fit = progress or Progress(), Fit(**options)
    loaded = load(model, progress=progress)
    graph, out = loaded.graph, _writable(out)
    plan = (plan or Plan.from_markers(graph)).checked(graph)
    checks.check_training(graph, plan, fit)
    with progress.span(0, 0):
        plan = settle_auto(loaded, plan, fit.batch_size, True, progress)
    saves = Path(checkpoint_dir or f"{out}.checkpoints").absolute()
    # Beside the result, since the system's temporary folder may be held in memory.
    with tempfile.TemporaryDirectory(prefix=".stagecut-", dir=out.parent) as scratch:
        folder = Path(scratch)
        progress.update(0, "Reading the data")
        table = read_data(data, folder, graph, fit, progress)
        with progress.span(0.02, 0.08):
            job = _prepare(loaded, plan, fit, table, folder, saves, progress)
        start = checkpoints.latest(saves, job.fingerprint) if resume else Position()
        cores = available_cores()
        notes = report.notices(job, len(cores), start, checkpoints.exists(saves))
        for note in notes:
            progress.notice(note)
        estimates = summarise_plan(graph, plan, fit.batch_size, training=True)["stages"]
        loads = [stage["time_ms"] or 1.0 for stage in estimates] * fit.replicas
        with progress.span(0.08, 0.97):
            processes = _run(job, start, share_cores(loads, cores), progress)
        end = checkpoints.latest(saves, job.fingerprint)
        states = [checkpoints.state_file(saves, end.saved_in, 0, s.index) for s in job.stages]
        arguments = {"source": loaded.source, "states": states, "out": folder / "trained.keras"}
        with progress.span(0.97, 1):
            call(progress, "Saving", "partitioner.training.assemble:assemble_model", arguments)
        shutil.move(folder / "trained.keras", out)
    if checkpoint_dir is None:
        checkpoints.remove(saves)
    return {**report.compose(job, end, processes), "notes": notes, "classes": list(table.classes)}


def _writable(out: PathLike) -> Path:
    path = Path(out).absolute()
    if path.suffix != ".keras" or path.is_dir():
        raise StagecutError(
            "invalid_parameter",
            f"Keras only loads the result by a name that ends in .keras, not '{out}'.",
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _prepare(
    model: Model, plan: Plan, fit: Fit, table: Table, folder: Path, saves: Path, progress: Progress
) -> TrainingJob:
    graph = model.graph
    binding, objectives, stages = bind(table, graph, fit), fit.objectives(graph), wire(graph, plan)
    written = call(
        progress,
        "Cutting",
        "partitioner.training.prepare:write_stages",
        {
            "source": model.source,
            "stages": stages,
            "frozen": checks.frozen_nodes(graph, fit.freeze),
            "outputs": [objective.tensor for objective in objectives],
            "folder": folder,
        },
    )
    micro_batches = checks.choose_micro_batches(graph, plan, fit)
    fixed = {k: v for k, v in asdict(fit).items() if k not in _MAY_CHANGE_ON_RESUMING}
    contents = [sha256_of(folder / column.file) for column in table.columns]
    identity = [fixed, micro_batches, plan.to_dict(), contents, written["weights_digest"]]
    job = TrainingJob(
        fit=fit,
        micro_batches=micro_batches,
        recomputing=checks.recomputing_stages(graph, plan, fit),
        stages=stages,
        facts=[
            StageFacts(Path(s["file"]), tuple(s["trainable"]), s["decays"])
            for s in written["stages"]
        ],
        tensors={key: graph.tensors[key] for s in stages for key in (*s.inputs, *s.outputs)},
        differentiable=frozenset(written["differentiable"]),
        objectives=objectives,
        names_outputs=len(graph.outputs) > 1,
        mask_models={tensor: Path(path) for tensor, path in written["masks"].items()},
        binding=binding,
        data_folder=folder,
        checkpoint_folder=saves,
        fingerprint=hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest(),
        modules=model.source.modules,
    )
    forward, backward = (
        [(link.source or 0, link.sink or 0) for link in links]
        for links in (job.forward_links, job.backward_links)
    )
    # A short last batch has fewer micro-batches.
    short = len(binding.training) % fit.batch_size // fit.replicas
    for count in {micro_batches, *(min(micro_batches, n) for n in (short, short + 1))}:
        dry_run(SCHEDULES[fit.schedule](len(stages), count), forward, backward, job.capacity)
    return job


def _run(
    job: TrainingJob, start: Position, shares: list[list[int]], progress: Progress
) -> list[dict[str, Any]]:
    progress.update(start.epoch / job.fit.epochs, "Starting the stages")
    with Children(progress) as children:
        with ExitStack() as channels:
            started = [
                children.start(
                    f"Stage {stage + 1}"
                    + (f" of replica {replica + 1}" if job.fit.replicas > 1 else ""),
                    "partitioner.training.loop:train_stage",
                    {"job": job, "rank": rank, "connections": connections, "start": start},
                    cores=shares[rank],
                )
                for rank, connections in enumerate(connect_ranks(job, channels))
                for replica, stage in [job.ranks[rank]]
            ]
        children.wait()
    return [child.result for child in started]
