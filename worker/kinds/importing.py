import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypedDict

from django.core.files.base import ContentFile
from django.db import transaction

import partitioner
from partitioner import formats
from partitioner.data.samples import read_arrays
from partitioner.data.sampling import are_arrays
from partitioner.errors import StagecutError
from partitioner.execution.model import build_zoo_model, read
from partitioner.execution.reuse import upkeep
from partitioner.formats.base import Holder, Source
from partitioner.formats.sidecars import TOKENIZER_NAME
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import settled_shapes
from partitioner.graph.stored import ImportResult, ReadFacts
from partitioner.operations import load
from partitioner.plan.plan import Plan
from partitioner.plan.transfer import around_state
from partitioner.spec import Options
from webapp import storage
from webapp.jobs import submitting
from webapp.jobs.models import Job
from webapp.library import arrivals
from webapp.library.cleanup import release
from webapp.library.models import Model, ModelState
from webapp.library.options import merged_options, processing_of
from webapp.plans.models import SavedPlan
from worker.context import Context, Outcome
from worker.kinds.gathering import gathered


class GraphFields(TypedDict):
    """The fields of a model that has been read."""

    state: str
    tokenizer: str
    graph_file: str
    facts: ReadFacts


def run(context: Context) -> Outcome:
    record, progress = context.record, context.progress
    # Merged only now, since an earlier import may have succeeded, failed or been cancelled.
    options = merged_options(record, context.job.params)
    if record.zoo and not record.file:
        path = context.folder / "zoo.keras"
        with progress.span(0, 0.5):
            build_zoo_model(record.zoo, path, record.zoo_weights, progress)
        record.file = storage.adopt(path)
        size = storage.size_of(record.file)
        Model.objects.filter(pk=record.pk).update(file=record.file, size=size)
    with _source(context, options) as source:
        graphs = source.found.graphs if source.found and not source.signature else ()
        if graphs:
            options["signature"], source = graphs[0], replace(source, signature=graphs[0])
        model = _read(context, options, source)
    graph = model.graph
    try:
        plan = Plan.from_markers(graph)
    except StagecutError as error:
        progress.notice(f"The first plan has one stage. {error.detail}")
        plan = Plan.whole(graph)
    of_graph = graph_fields(model)
    fields = {**of_graph, "options": options}
    if weights := context.job.new_weights:
        fields |= {"weights": weights, "size": storage.size_of(record.file, weights)}

    for _, _, note in _moved_plans(record, graph):
        progress.notice(note)

    def publish() -> None:
        for saved, moved, _ in _moved_plans(record, graph):
            SavedPlan.objects.filter(pk=saved.pk, revision=saved.revision).update(
                document=moved.to_dict(), revision=saved.revision + 1
            )
        if Model.objects.filter(pk=record.pk).update(**fields) and not record.plans.exists():
            name = "Marked splits" if len(plan.stages) > 1 else "Plan 1"
            SavedPlan.objects.create(
                owner_id=record.owner_id, model=record, name=name, document=plan.to_dict()
            )
        if graphs:
            _add_other_graphs(context.job, graphs)
        replaced = [record.graph_file, of_graph["graph_file"], record.weights, record.tokenizer]
        transaction.on_commit(lambda: release(replaced))
        if weights and record.weights:  # cached stages hold the earlier ones
            transaction.on_commit(lambda: upkeep.forget(Holder(record.owner_id, record.pk)))

    result: ImportResult = {**_facts(graph), "model": record.pk, "repairs": list(graph.repairs)}
    return Outcome(result, on_success=publish)


def _moved_plans(record: Model, graph: Graph) -> Iterator[tuple[SavedPlan, Plan, str]]:
    """The model's plans that part what has now become state, each as it must be, and why."""
    for saved in record.plans.all() if graph.state else ():
        try:
            given = Plan.from_dict(saved.document)
            moved = around_state(given, graph)
        except StagecutError:
            continue  # it has another fault, which its own use will name
        if len(moved.stages) < len(given.stages):
            reason = "A stage that only worked on a cache or state has joined the one before."
            yield saved, moved, f"In the plan '{saved.name}': {reason}"
        elif note := moved.moved_note(graph, given):
            yield saved, moved, f"In the plan '{saved.name}': {note}"


@contextmanager
def _source(context: Context, options: Options) -> Iterator[Source]:
    record = context.record
    if record.file or record.state == ModelState.READY:
        with context.progress.span(0.5, 1):
            yield context.source(options)
    else:
        with gathered(context, options) as source:
            yield source


def _add_other_graphs(job: Job, graphs: tuple[str, ...]) -> None:
    """The job's own model is the first of them."""
    for model in Model.objects.filter(pk=job.model_id or 0):
        for name in graphs[1:]:
            other = model.sibling(name)
            other.save()
            arrivals.give(other, list(model.parts.all()))
            submitting.import_graph(other, name, job.trigger)
        first = model.sibling(graphs[0])
        Model.objects.filter(pk=model.pk).update(name=first.name, local_name=first.local_name)


def _read(context: Context, options: Options, source: Source) -> partitioner.Model:
    """Samples whose data set is gone leave `options`, and their sizes stay."""
    record, progress = context.record, context.progress
    samples = context.samples(options)
    if samples is None and options.pop("inputs", None) and record.state == ModelState.READY:
        settled = {name: list(shape) for name, shape in settled_shapes(record.graph).items()}
        options["input_shapes"] = settled | options.get("input_shapes", {})
        source = replace(source, input_shapes=settled_shapes(record.graph) | source.input_shapes)
    is_probed = are_arrays(samples)
    if samples and is_probed:
        source = replace(source, samples=read_arrays(samples))
    tokenizer = context.attached(TOKENIZER_NAME)
    if tokenizer is None and "tokenizer" in options and record.tokenizer:
        tokenizer = storage.path_of(record.tokenizer)
    processing = processing_of(options).model_copy(update={"tokenizer": tokenizer})
    return load.complete(read(source, progress), processing, samples, progress, is_probed)


def graph_fields(model: partitioner.Model) -> GraphFields:
    graph, tokenizer = model.graph, model.tokenizer
    return {
        "state": ModelState.READY,
        "tokenizer": storage.store(ContentFile(tokenizer.encode())) if tokenizer else "",
        "graph_file": storage.store(ContentFile(json.dumps(graph.to_dict()).encode())),
        "facts": _facts(graph),
    }


def _facts(graph: Graph) -> ReadFacts:
    return {
        "format": formats.get(graph.format).label,
        "nodes": len(graph.nodes),
        "params": graph.params,
        "flops": graph.flops,
        "runnable": not graph.blockers,
        "shapes_needed": graph.shapes_needed,
        "states": len(graph.state),
        "generates": graph.decoder is not None,
    }
