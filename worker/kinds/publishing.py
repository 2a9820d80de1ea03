"""A job's Keras file as a new model in the library, with the job's plan carried over."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from django.conf import settings
from django.db import transaction

import partitioner
from partitioner.data.builtin import SYNTHETIC
from partitioner.errors import StagecutError
from partitioner.execution.model import read
from partitioner.execution.reuse import upkeep
from partitioner.formats.base import Holder, Source
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import settled_shapes
from partitioner.plan.transfer import carry_over
from partitioner.spec import Options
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
    # The new model has no row yet, which what is cached from its file could go with.
    holder = Holder(job.owner_id, model=0)
    try:
        model, options = _read(context, path, holder)
    finally:
        upkeep.forget(holder)
    plan = carry_over(context.plan(), model.graph)
    fields = {**graph_fields(model), "file": storage.store_path(path), "options": options}

    def publish() -> None:
        name = f"{record.name[:170]} ({adjective}, job {job.pk})"
        made = Model.objects.create(owner_id=job.owner_id, name=name, **fields)
        SavedPlan.objects.create(
            owner_id=job.owner_id, model=made, name=f"As {adjective}", document=plan.to_dict()
        )
        Job.objects.filter(pk=job.pk).update(new_model=made)
        transaction.on_commit(lambda: checkpoints.remove(storage.checkpoint_folder(job.pk)))

    return Outcome(result, {path.name: path}, publish)


def _read(context: Context, path: Path, holder: Holder) -> tuple[partitioner.Model, Options]:
    """Its file holds its processing. The data that trained it become its samples."""
    record, progress = context.record, context.progress
    source = Source(path, path.name, modules=tuple(settings.CUSTOM_MODULES), holder=holder)
    model = read(source, progress)
    sized = settled_shapes(record.graph) | record.options.get("input_shapes", {})
    renamed = zip(record.graph.inputs, model.graph.inputs, strict=True)
    shapes = {new.name: list(sized[old.name]) for old, new in renamed if old.name in sized}
    model = partitioner.load(model, input_shapes=shapes, progress=progress)
    options: Options = {"input_shapes": shapes} if shapes else {}
    if state := _pairs_in(model.graph, record.graph):
        with contextlib.suppress(StagecutError):  # a new head may have taken an output's place
            model = partitioner.load(model, state=state, progress=progress)
            options["state"] = state
    data = context.job.params.get("data", record.options.get("inputs"))
    if data not in (None, SYNTHETIC):
        # The result must not be lost over its samples.
        with contextlib.suppress(StagecutError):
            model = partitioner.load(model, inputs=context.dataset(data))
            options["inputs"] = data
    return model, options


def _pairs_in(new: Graph, old: Graph) -> dict[str, str]:
    """The old model's state, under the names that its ends have now."""
    ports = zip((*old.inputs, *old.outputs), (*new.inputs, *new.outputs), strict=False)
    names = {before.tensor: after.name for before, after in ports}
    return {names[each.input]: names[each.output] for each in old.state if each.output in names}
