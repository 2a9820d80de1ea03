"""A job's Keras file as a new model in the library, with the job's plan carried over."""

from collections.abc import Mapping
from pathlib import Path

from django.conf import settings
from django.db import transaction

import partitioner
from partitioner.plan.transfer import carry_over
from partitioner.training import checkpoints
from webapp import storage
from webapp.jobs.models import Job
from webapp.library.models import Model
from webapp.plans.models import SavedPlan
from worker.context import Context, Outcome
from worker.kinds.importing import graph_fields


def with_new_model(
    context: Context, result: Mapping[str, object], path: Path, adjective: str
) -> Outcome:
    job, record = context.job, context.record
    graph = partitioner.load(
        path,
        input_shapes=record.options.get("input_shapes"),
        modules=settings.CUSTOM_MODULES,
        progress=context.progress,
    ).graph
    plan = carry_over(context.plan(), graph)
    fields = {**graph_fields(graph), "file": storage.store_path(path), "options": record.options}

    def publish() -> None:
        name = f"{record.name[:170]} ({adjective}, job {job.pk})"
        made = Model.objects.create(owner_id=job.owner_id, name=name, **fields)
        SavedPlan.objects.create(
            owner_id=job.owner_id, model=made, name=f"As {adjective}", document=plan.to_dict()
        )
        Job.objects.filter(pk=job.pk).update(new_model=made)
        transaction.on_commit(lambda: checkpoints.remove(storage.checkpoint_folder(job.pk)))

    return Outcome(result, {path.name: path}, publish)
