"""Runs any operation as a job. Its Spec says what it reads and writes."""

from pathlib import Path

from partitioner.data.file import ReadingOptions
from partitioner.execution.bundle.manifest import MANIFEST_NAME
from partitioner.operations import JOBS
from partitioner.operations.base import OnModel, OnPlan, Sampled
from partitioner.operations.train import Learning
from partitioner.spec import Options, Role, Writes
from partitioner.training import checkpoints
from webapp.jobs.models import BUNDLE_NAME
from webapp.jobs.params import names_by_key
from webapp.storage import checkpoint_folder
from worker.context import Context, Outcome
from worker.kinds.publishing import with_new_model


def run(context: Context) -> Outcome:
    operation, progress = JOBS[context.job.kind], context.progress
    spec = operation.Spec
    outputs = {name: context.folder / writes.name for name, writes in spec.marks(Writes).items()}
    options: Options = _options(spec, context) | outputs
    with progress.span(0, 0.95 if outputs else 1):
        result = spec.report(operation.run(spec(**options)))
    artifacts: dict[str, Path] = {}
    with progress.span(0.95, 1):
        for name, writes in spec.marks(Writes).items():
            path = outputs[name]
            if writes.as_model:
                return with_new_model(context, result, path, writes.as_model)
            artifacts |= _bundled(path, context) if path.is_dir() else {path.name: path}
    return Outcome(result, artifacts)


def _options(spec: type[OnModel], context: Context) -> Options:
    job, names = context.job, names_by_key(spec)
    options = {names.get(key, key): value for key, value in job.params.items()}
    for name in options.keys() & spec.marked(Role.DATA):
        # As the job recorded them: a checkpoint belongs to one reading.
        reading = {} if issubclass(spec, ReadingOptions) else job.data_options.get(name)
        options[name] = context.dataset(options[name], reading)
    if issubclass(spec, Sampled) and options.get("inputs") is None:
        options["inputs"] = context.samples()
    model = context.model(is_sampled=options.get("inputs") is not None)
    options |= {"model": model, "progress": context.progress}
    if issubclass(spec, OnPlan):
        options["plan"] = context.plan()
    if issubclass(spec, Learning):
        saves = checkpoint_folder(job.pk)
        # An attempt after a lost worker goes on where that one stopped.
        options |= {"checkpoint_dir": saves, "resume": checkpoints.exists(saves)}
    return options


def _bundled(folder: Path, context: Context) -> dict[str, Path]:
    context.progress.update(0, "Packing the bundle")
    return {BUNDLE_NAME: folder, MANIFEST_NAME: folder / MANIFEST_NAME}
