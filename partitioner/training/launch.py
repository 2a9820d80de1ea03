"""What training and federated runs share, in the calling process: set-up, start and result."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.data.binding import bind
from partitioner.data.file import Data
from partitioner.data.holdout import note_last_rows, stratify
from partitioner.data.table import Table
from partitioner.deferred import Deferred
from partitioner.execution.bundle.manifest import sha256_of
from partitioner.execution.executors import executor_for
from partitioner.execution.executors.base import Executor, Process
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, R, Task
from partitioner.execution.schedule import SCHEDULES, dry_run
from partitioner.files import PathLike, keras_destination, paths_among
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.training import checkpoints, checks, fingerprint
from partitioner.training.checkpoints import Position
from partitioner.training.fit import Fit
from partitioner.training.job import StageFacts, TrainingJob
from partitioner.training.saving import Line, keep

if TYPE_CHECKING:
    from partitioner.training import assemble, prepare
else:
    assemble = Deferred("partitioner.training.assemble")
    prepare = Deferred("partitioner.training.prepare")

RESULT_NAME = "trained.keras"


@contextmanager
def workspace(
    model: Model, data: object, out: PathLike, checkpoint_dir: PathLike | None
) -> Iterator[tuple[Path, Path]]:
    """A scratch folder, whose RESULT_NAME becomes `out`, and the folder for checkpoints."""
    path = keras_destination(out, [*model.files, *paths_among([data])])
    saves = Path(checkpoint_dir or f"{path}.checkpoints").absolute()
    checkpoints.require_own(saves)
    # Beside the result, since the system's temporary folder may be held in memory.
    with tempfile.TemporaryDirectory(prefix=".stagecut-", dir=path.parent) as scratch:
        yield Path(scratch), saves
        shutil.move(Path(scratch) / RESULT_NAME, path)
    if checkpoint_dir is None:
        checkpoints.remove(saves)


def prepare_job(
    model: Model,
    plan: Plan,
    fit: Fit,
    data: Data,
    table: Table,
    folder: Path,
    saves: Path,
    progress: Progress,
) -> TrainingJob:
    graph = model.graph
    binding, objectives, stages = bind(table, graph, fit), fit.objectives(graph), wire(graph, plan)
    frozen = checks.frozen_nodes(graph, fit.freeze)
    outputs = [objective.tensor for objective in objectives]
    task = Task(prepare.write_stages, model.source, stages, frozen, outputs, folder)
    written = call(progress, "Cutting", task.using(TENSORFLOW))
    micro_batches = checks.choose_micro_batches(graph, plan, fit)
    contents = [sha256_of(folder / column.file) for column in table.columns]
    job = TrainingJob(
        fit=fit,
        micro_batches=micro_batches,
        must_recompute=checks.stages_that_must_recompute(graph, plan),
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
        fingerprint=fingerprint.of_training(
            fit, data, micro_batches, plan, contents, written["weights_digest"]
        ),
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


def starting_position(job: TrainingJob, resume: bool) -> Position:
    if resume:
        return checkpoints.latest(job.checkpoint_folder, job.fingerprint)
    return Position(stratified=True)


def hold_out(job: TrainingJob, table: Table, stratified: bool) -> TrainingJob:
    """Settle which rows the validation split takes. Images lie sorted by class."""
    if not job.fit.validation_split:
        return job
    if table.kind != "images":
        return replace(job, binding=note_last_rows(job.binding, job.data_folder))
    if stratified:
        return replace(job, binding=stratify(job.binding, job.data_folder, job.fit.seed))
    note = (
        "The checkpoint held out the last images, which are of the last classes, so its "
        "validation figures mislead. Start afresh to hold out a share of each class."
    )
    return replace(job, binding=replace(job.binding, notes=(*job.binding.notes, note)))


def executor_of(job: TrainingJob, progress: Progress) -> Executor:
    return executor_for((stage.machine.resource for stage in job.stages), progress)


def run_ranks(
    executor: Executor,
    job: TrainingJob,
    task_for: Callable[[int, Line | None], Task[R]],
    start: Position,
    shares: Sequence[Sequence[int]],
    copy_name: str,
) -> list[R]:
    """Run a task for each rank. On a cluster, each gets a line to the process that saves."""
    spread = any(stage.machine.resource for stage in job.stages)
    processes, kept = [], list[Line]()
    for rank, (replica, index) in enumerate(job.ranks):
        keeper = None
        if spread:
            (asks, heard), (answers, told) = executor.channel(1), executor.channel(1)
            keeper = asks, told
            kept.append((answers, heard))
        machine = job.stages[index].machine
        saved = (job.checkpoint_folder / start.saved_in).glob(f"stage_{index + 1}_*.npz")
        process = Process(
            f"Stage {index + 1}" + f" of {copy_name} {replica + 1}" * (job.fit.replicas > 1),
            task_for(rank, keeper).using(TENSORFLOW),
            cores=shares[rank],
            group="stages",
            threads=machine.threads,
            memory_limit=machine.memory_limit,
            resource=machine.resource,
            files=[*job.files_of(index), *(saved if start.saved_in else ())],
        )
        processes.append(process)
    if spread:
        saving = Task(keep, job.checkpoint_folder, job.fingerprint, kept)
        processes.append(Process("Saving", saving))
    return executor.run(processes)[: len(job.ranks)]


def save_result(model: Model, job: TrainingJob, progress: Progress) -> Position:
    """Write the last checkpoint as one Keras model, and return where it stands."""
    saves = job.checkpoint_folder
    end = checkpoints.latest(saves, job.fingerprint)
    states = [checkpoints.state_file(saves, end.saved_in, 0, s.index) for s in job.stages]
    task = Task(assemble.assemble_model, model.source, states, job.data_folder / RESULT_NAME)
    call(progress, "Saving", task.using(TENSORFLOW))
    return end
