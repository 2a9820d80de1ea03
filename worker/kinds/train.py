import os
import shutil
from pathlib import Path
from typing import Any

import partitioner
from partitioner.plan.transfer import carry_over
from partitioner.training import checkpoints
from webapp import storage
from webapp.jobs.models import Job
from webapp.library.models import Model
from webapp.plans.models import SavedPlan
from webapp.storage import checkpoint_folder
from worker.context import Context, Outcome
from worker.kinds.importing import graph_fields


def run(context: Context) -> Outcome:
    job, progress, model = context.job, context.progress, context.model()
    params, saves = dict(job.params), checkpoint_folder(job.pk)
    data = params.pop("data")
    if job.resumes_id and not checkpoints.exists(saves):
        shutil.copytree(
            checkpoint_folder(job.resumes_id), saves, copy_function=os.link, dirs_exist_ok=True
        )
    out = context.folder / "trained.keras"
    with progress.span(0, 0.97):
        result = partitioner.train(
            model,
            context.plan(),
            context.dataset(data),
            out,
            checkpoint_dir=saves,
            # An attempt after a lost worker goes on where that one stopped.
            resume=checkpoints.exists(saves),
            progress=progress,
            **params,
        )
    with progress.span(0.97, 1):
        return _with_new_model(context, result, out)


def _with_new_model(context: Context, result: dict[str, Any], path: Path) -> Outcome:
    job, record = context.job, context.record
    graph = partitioner.load(
        path,
        input_shapes=record.options.get("input_shapes"),
        modules=context.model().source.modules,
        progress=context.progress,
    ).graph
    plan = carry_over(context.plan(), graph)
    fields = {**graph_fields(graph), "file": storage.store_path(path), "options": record.options}

    def publish() -> None:
        name = f"{record.name[:170]} (trained, job {job.pk})"
        trained = Model.objects.create(owner_id=job.owner_id, name=name, **fields)
        SavedPlan.objects.create(
            owner_id=job.owner_id, model=trained, name="As trained", document=plan.to_dict()
        )
        Job.objects.filter(pk=job.pk).update(trained_model=trained)
        checkpoints.remove(checkpoint_folder(job.pk))

    return Outcome(result, {path.name: path}, publish)
