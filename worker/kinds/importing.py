import json
from typing import TypedDict

from django.core.files.base import ContentFile
from django.db import transaction

from partitioner import formats
from partitioner.errors import StagecutError
from partitioner.execution.model import build_zoo_model, read
from partitioner.graph.graph import Graph
from partitioner.graph.stored import ImportResult, ReadFacts
from partitioner.plan.plan import Plan
from webapp import storage
from webapp.library.cleanup import release
from webapp.library.models import Model, ModelState
from webapp.plans.models import SavedPlan
from worker.context import Context, Outcome


class GraphFields(TypedDict):
    """The fields of a model that has been read."""

    state: str
    graph_file: str
    facts: ReadFacts


def run(context: Context) -> Outcome:
    record, progress = context.record, context.progress
    # Merged only now, since an earlier import may have succeeded, failed or been cancelled.
    merged = {**record.options, **context.job.params}
    options = {key: value for key, value in merged.items() if value}
    if record.zoo and not record.file:
        path = context.folder / "zoo.keras"
        with progress.span(0, 0.5):
            build_zoo_model(record.zoo, path, None if record.untrained else "imagenet", progress)
        record.file = storage.store_path(path)
        Model.objects.filter(pk=record.pk).update(file=record.file, size=path.stat().st_size)
    with progress.span(0.5, 1):
        graph = read(context.source(options), progress).graph
    try:
        plan = Plan.from_markers(graph)
    except StagecutError as error:
        progress.notice(f"The first plan has one stage. {error.detail}")
        plan = Plan.whole(graph)
    of_graph = graph_fields(graph)
    fields = {**of_graph, "options": options}
    if weights := context.job.new_weights:
        fields |= {"weights": weights, "size": storage.size_of(record.file, weights)}

    def publish() -> None:
        if Model.objects.filter(pk=record.pk).update(**fields) and not record.plans.exists():
            name = "Marked splits" if len(plan.stages) > 1 else "Plan 1"
            SavedPlan.objects.create(
                owner_id=record.owner_id, model=record, name=name, document=plan.to_dict()
            )
        replaced = [record.graph_file, of_graph["graph_file"], record.weights]
        transaction.on_commit(lambda: release(replaced))

    result: ImportResult = {**_facts(graph), "model": record.pk, "repairs": list(graph.repairs)}
    return Outcome(result, on_success=publish)


def graph_fields(graph: Graph) -> GraphFields:
    return {
        "state": ModelState.READY,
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
    }
