"""What training and federated runs share, in the calling process: set-up, start and result."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.data.binding import bind
from partitioner.data.file import Data
from partitioner.data.holdout import hold_out
from partitioner.data.reading import needs_of, read_data
from partitioner.data.recording import processing_after
from partitioner.data.table import Table
from partitioner.deferred import Deferred
from partitioner.execution.bundle.manifest import sha256_of
from partitioner.execution.executors import executor_for
from partitioner.execution.executors.base import Process
from partitioner.execution.machines.clusters import resource_of
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import TENSORFLOW, R, Task, training_frameworks
from partitioner.files import PathLike, keras_destination, paths_among
from partitioner.formats.sidecars import add_to_keras_file
from partitioner.graph.processing import Processing
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.channel import OpenChannel
from partitioner.training import caching, checkpoints, checks, fingerprint, head
from partitioner.training.checkpoints import Position
from partitioner.training.federated.federation import Federation
from partitioner.training.fit import Fit
from partitioner.training.job import StageFacts, TrainingJob
from partitioner.training.saving import Duplex, duplex, write_checkpoints

if TYPE_CHECKING:
    from partitioner.training import assemble, prepare
else:
    assemble = Deferred("partitioner.training.assemble")
    prepare = Deferred("partitioner.training.prepare")

_RESULT_NAME = "trained.keras"

# Gives a task for each rank, from a way to open channels and each rank's ends to the writer.
MakeTasks = Callable[[OpenChannel, Sequence[Duplex | None]], Sequence[Task[R]]]


@dataclass
class Launch:
    """A run's place in the calling process. `folder` is scratch space for its data and stages.

    A new head changes `model` and `plan`, and the data changes the model's `processing`.
    """

    model: Model
    plan: Plan
    folder: Path
    checkpoint_folder: Path
    progress: Progress
    processing: Processing = field(default_factory=Processing)

    def prepare(
        self, data: Data, fit: Fit, resume: bool, federation: Federation | None = None
    ) -> tuple[TrainingJob, Table]:
        """Read the data, write the stages, and find where to start."""
        folder, progress, graph = self.folder, self.progress, self.model.graph
        progress.update(0, "Reading the data")
        needs = needs_of(graph, group_column=federation.client_column if federation else None)
        if fit.new_head:
            needs = replace(needs, label_type=None)  # the old classes say nothing of the new
        with progress.span(0, 0.02):
            table = read_data(data, folder, graph, fit, progress, needs)
        frozen, notes = checks.frozen_nodes(graph, fit.freeze), list[str]()
        if fit.new_head:
            with progress.span(0.02, 0.02):
                frozen, notes = self._add_head(table, data, fit, frozen, federation is None)
            table = head.for_new_names(table, graph, self.model.graph)
        model, plan, graph = self.model, self.plan, self.model.graph
        objectives, stages = fit.objectives(graph), wire(graph, plan)
        binding = bind(table, graph, fit, objectives)
        self.processing, forgotten = processing_after(graph, table, binding, fit.from_logits)
        notes += forgotten
        outputs = [objective.tensor for objective in objectives]
        task = Task(prepare.write_stages, model.source, stages, frozen, outputs, folder)
        with progress.span(0.02, 0.08):
            written = call(progress, "Cutting", task.using(TENSORFLOW))

        micro_batches = checks.choose_micro_batches(graph, plan, fit)
        contents = [sha256_of(folder / array.file) for array in table.arrays]

        def digest_with(count: int) -> str:
            own = fingerprint.of_training(
                fit, data, count, plan, contents, written["digest"], graph.processing
            )
            return fingerprint.of_federation(own, fit.epochs, federation) if federation else own

        start = Position(stratified=True)
        if resume:
            # The choice follows the estimates, which a profile or an upgrade may have changed.
            counts = (micro_batches, *(() if fit.micro_batches else checks.possible_counts(fit)))
            by_digest = {digest_with(count): count for count in counts}
            start, found = checkpoints.latest(self.checkpoint_folder, by_digest)
            micro_batches = by_digest[found]
        if fit.validation_split:
            binding = hold_out(binding, table, folder, fit.seed, start.stratified)
        job = TrainingJob(
            fit=fit,
            micro_batches=micro_batches,
            must_recompute=checks.stages_that_must_recompute(graph, plan),
            stages=stages,
            facts=[
                StageFacts(Path(file), names, decays) for file, names, decays in written["stages"]
            ],
            tensors={key: graph.tensors[key] for s in stages for key in (*s.inputs, *s.outputs)},
            differentiable=frozenset(written["differentiable"]),
            objectives=objectives,
            names_outputs=len(graph.outputs) > 1,
            mask_models={tensor: Path(path) for tensor, path in written["masks"].items()},
            binding=binding,
            data_folder=folder,
            checkpoint_folder=self.checkpoint_folder,
            fingerprint=digest_with(micro_batches),
            start=start,
            modules=model.source.modules,
        )
        if federation is None:
            cached, why = caching.choose_stages(job, written["repeatable"])
            job, notes = replace(job, cached=cached), [*notes, *why]
        job = replace(job, binding=replace(binding, notes=(*binding.notes, *notes)))
        checks.check_schedule(job)
        return job, table

    def _add_head(
        self, table: Table, data: Data, fit: Fit, frozen: list[str], may_add_stage: bool
    ) -> tuple[list[str], list[str]]:
        """Returns the nodes to freeze, and notes."""
        wanted = head.head_for(self.model.graph, table, fit, data)
        self.model, nodes = head.with_head(self.model, wanted, fit, self.folder, self.progress)
        graph, is_apart = self.model.graph, may_add_stage and not fit.train_base
        self.plan = head.plan_with_head(self.plan, graph, nodes, is_apart)
        rest = "The layers before it train too." if fit.train_base else "All before it is frozen."
        stage = f" It trains as stage {len(self.plan.stages)}." if is_apart else ""
        frozen = head.frozen_with_head(graph, nodes, frozen, fit.train_base)
        return frozen, [f"{wanted} {rest}{stage}"]

    def run_ranks(
        self,
        job: TrainingJob,
        make_tasks: MakeTasks[R],
        cores: Sequence[Sequence[int]],
        copy_name: str,
    ) -> list[R]:
        """Run a process for each rank. On a cluster, one more writes their checkpoints here."""
        with executor_for([stage.machine for stage in job.stages], self.progress) as executor:
            writers: Sequence[Duplex | None] = [None] * len(job.ranks)
            writing = []
            if job.is_on_cluster:
                writers, served = zip(*(duplex(executor.channel) for _ in job.ranks), strict=True)
                task = Task(write_checkpoints, job.checkpoint_folder, job.fingerprint, served)
                writing.append(Process("Saving", task))
            tasks = make_tasks(executor.channel, writers)
            processes = []
            for rank, (replica, index) in enumerate(job.ranks):
                machine = job.stages[index].machine
                copy = f" of {copy_name} {replica + 1}" if job.fit.replicas > 1 else ""
                process = Process(
                    f"Stage {index + 1}{copy}",
                    tasks[rank].using(*training_frameworks(self.model.graph.flops)),
                    cores=cores[rank],
                    group="stages",
                    threads=machine.threads,
                    memory_limit=machine.memory_limit,
                    resource=resource_of(machine),
                    files=job.files_of(index),
                )
                processes.append(process)
            return executor.run([*processes, *writing])[: len(processes)]

    def save_result(self, job: TrainingJob) -> Position:
        """Write the last checkpoint as one Keras model, and return where it stands."""
        end, _ = checkpoints.latest(job.checkpoint_folder, [job.fingerprint])
        states = [job.state_file(end.saved_in, 0, stage.index) for stage in job.stages]
        task = Task(assemble.assemble_model, self.model.source, states, self.folder / _RESULT_NAME)
        with self.progress.span(0.97, 1):
            call(self.progress, "Saving", task.using(TENSORFLOW))
        add_to_keras_file(self.folder / _RESULT_NAME, self.processing, self.model.tokenizer)
        return end


@contextmanager
def launching(
    model: Model,
    plan: Plan,
    data: Data,
    out: PathLike,
    checkpoint_dir: PathLike | None,
    progress: Progress,
) -> Iterator[Launch]:
    """The saved result becomes `out` only if all goes well."""
    path = keras_destination(out, [*model.files, *paths_among([data])])
    saves = Path(checkpoint_dir or f"{path}.checkpoints").absolute()
    checkpoints.refuse_foreign(saves)
    # Beside the result, since the system's temporary folder may be held in memory.
    with tempfile.TemporaryDirectory(prefix=".stagecut-", dir=path.parent) as scratch:
        yield Launch(model, plan, Path(scratch), saves, progress)
        shutil.move(Path(scratch) / _RESULT_NAME, path)
    if checkpoint_dir is None:
        checkpoints.remove(saves)
