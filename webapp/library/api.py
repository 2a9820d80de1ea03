from collections.abc import Sequence
from typing import Any, cast

from django.db import transaction
from django.db.models import F, OuterRef, Subquery, Sum
from django.db.models.functions import Coalesce
from django.http import HttpResponseBase
from django.shortcuts import get_object_or_404
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.errors import StagecutError
from partitioner.formats import zoo
from partitioner.formats.sidecars import TOKENIZER_NAME
from partitioner.graph.stored import GraphDict, OutlineDict
from partitioner.plan.costs import CostModel
from partitioner.plan.trade import CutComparison
from webapp import storage
from webapp.accounts import limits
from webapp.api.downloads import AnyAccept
from webapp.api.owned import validated
from webapp.api.schema import typed
from webapp.api.updating import EditableViewSet
from webapp.jobs import lifecycle, submitting
from webapp.jobs.api import trigger_of
from webapp.jobs.models import Job
from webapp.library import arrivals, paths
from webapp.library.cleanup import released_on_failure
from webapp.library.downloads import send_model
from webapp.library.models import Model, ModelState, Part
from webapp.library.reading import require_reading
from webapp.library.serializers import (
    ModelFile,
    ModelOptions,
    ModelSerializer,
    NewModel,
    NewReading,
    ZooEntry,
)
from webapp.library.sharing import SharingMixin
from webapp.plans.estimates import PlanEstimate, estimate_cuts, estimate_plan
from webapp.plans.serializers import CutsRequest, EstimateRequest

_IMPORTS = Job.objects.filter(model=OuterRef("pk"), kind="import").order_by("-id")
_PARTS = Part.objects.filter(model=OuterRef("pk")).order_by().values("model")
_PARTS_SIZE = Coalesce(Subquery(_PARTS.annotate(total=Sum("size")).values("total")), 0)


class ModelViewSet(SharingMixin, EditableViewSet):
    queryset = (
        Model.objects.annotate(import_job=Subquery(_IMPORTS.values("id")[:1]))
        .annotate(whole_size=F("size") + _PARTS_SIZE)
        .select_related("owner")
        .prefetch_related("readers")
    )
    serializer_class = ModelSerializer
    filterset_fields = ("state", "zoo", "name")

    @extend_schema(request=NewModel, responses={201: ModelSerializer})
    def create(self, request: Request) -> Response:
        """Take a model from files, the zoo, the Hub or the server. Reading it is a job."""
        values = validated(NewModel, request)
        limits.require_queue_room(request.user.pk)
        files = arrivals.given(values)
        model = _named(values, files)
        model.owner_id, model.name = (
            cast(int, request.user.pk),
            values.get("name") or model.name[:200],
        )
        arrivals.require_model(files, model.name)
        return self._import(request, model, values, 201, arrivals.as_parts(model.owner_id, files))

    @extend_schema(request=NewReading, responses={201: ModelSerializer, 202: ModelSerializer})
    @action(detail=True, methods=["post"], url_path="import")
    def read_again(self, request: Request, pk: str) -> Response:
        """Read the model again with other sizes, samples, processing or weights.

        Another signature or other outputs give another graph, so they make a new model. Files go
        to a model that is missing them.
        """
        model, values = self.get_object(), validated(NewReading, request)
        files = arrivals.given(values)
        if not (values.get("signature") or values.get("outputs")):
            added = arrivals.as_parts(model.owner_id, files and arrivals.beside_model(model, files))
            return self._import(request, model, values, 202, added)
        parts = list(model.parts.all())
        if files or any(part.upload_id for part in parts):
            detail = f"'{model.name}' does not have all its files yet. Let it be imported first."
            raise StagecutError("model_not_ready", detail)
        copy = model.sibling(values.get("signature") or "other outputs")
        return self._import(request, copy, values, 201, parts)

    def _import(
        self, request: Request, model: Model, values: Any, status: int, parts: Sequence[Part]
    ) -> Response:
        params = {key: values[key] for key in ModelOptions.__annotations__ if key in values}
        params |= {"hub": model.hub} if "hub" in values else {}
        weights, inputs = "", {}
        if tokenizer := params.get("tokenizer"):
            limits.require_storage(request.user.pk, tokenizer.size)
            params["tokenizer"], inputs = tokenizer.name, {TOKENIZER_NAME: storage.store(tokenizer)}
        if "weights" in values:
            limits.require_storage(request.user.pk, values["weights"].size)
            weights = storage.store(values["weights"])
        stored = [weights, *inputs.values(), *(part.sha256 for part in parts)]
        with released_on_failure(stored), transaction.atomic():
            submitting.take_turn(model.owner_id)
            if model.pk:
                model = get_object_or_404(Model, pk=model.pk)
                require_reading(model, values.get("reading"))
                if parts:
                    arrivals.require_awaited(model)
            # A model that works keeps its weights until the job has found that the new ones fit.
            if model.state != ModelState.READY:
                model.weights, weights = weights or model.weights, ""
                # Saving the whole row could undo what an import has written meanwhile.
                model.save(update_fields=["weights", "size"] if model.pk else None)
            arrivals.give(model, parts)
            job = submitting.submit(
                model, "import", params, trigger_of(request), new_weights=weights
            )
            submitting.attach(job, inputs)
        return Response(self.get_serializer(self.get_queryset().get(pk=model.pk)).data, status)

    def perform_destroy(self, instance: Model) -> None:
        for job in Job.objects.filter(model=instance).unfinished():
            lifecycle.cancel(job)
        instance.delete()

    @extend_schema(responses={200: typed(GraphDict)})
    @action(detail=True)
    def graph(self, request: Request, pk: str) -> HttpResponseBase:
        """The graph, as `stagecut inspect --json` gives it."""
        model = self.get_object()
        _ = model.graph  # refuses one that is not ready, or was stored by another version
        return storage.send([model.graph_file], "application/json")

    @extend_schema(responses={200: typed(OutlineDict)})
    @action(detail=True)
    def outline(self, request: Request, pk: str) -> Response:
        """The graph's blocks, the kinds of its nodes, and the names of its tensors' dimensions."""
        return Response(self.get_object().graph.outline.to_dict())

    @extend_schema(responses=ModelFile(many=True))
    @action(detail=True, filter_backends=())
    def files(self, request: Request, pk: str) -> Response:
        """The files that it is read from. A checkpoint's are those of its conversion."""
        model = self.get_object()
        whole = Part(path="model", size=storage.size_of(model.file), sha256=model.file)
        page = self.paginate_queryset([whole] if model.file else model.parts.all())
        return self.get_paginated_response(ModelFile(page, many=True).data)

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(detail=True, content_negotiation_class=AnyAccept)
    def download(self, request: Request, pk: str) -> HttpResponseBase:
        """Its file, or a zip if it has several. Not for a model from the server's folders."""
        return send_model(self.get_object())

    @extend_schema(request=EstimateRequest, responses={200: typed(PlanEstimate)})
    @action(detail=True, methods=["post"])
    def estimate(self, request: Request, pk: str) -> Response:
        """What a plan would cost and what would cross its splits. Nothing is saved."""
        graph = self.get_object().graph
        values = validated(EstimateRequest, request)
        plan = EstimateRequest.to_plan(values, graph)
        workload = values["batch_size"], values["training"], values["node_times"]
        usage = EstimateRequest.to_usage(values, graph)
        estimate = estimate_plan(graph, plan, *workload, usage)
        return Response({**estimate, "plan": plan.to_dict()} if values["with_plan"] else estimate)

    @extend_schema(request=CutsRequest, responses={200: typed(CutComparison)})
    @action(detail=True, methods=["post"])
    def cuts(self, request: Request, pk: str) -> Response:
        """What the plan would cost with one split at each narrow cut. Nothing is saved."""
        graph = self.get_object().graph
        values = validated(CutsRequest, request)
        plan, usage = CutsRequest.to_plan(values, graph), CutsRequest.to_usage(values, graph)
        costs = CostModel(graph, values["batch_size"], values["training"])
        return Response(estimate_cuts(costs, plan, values["split"], usage, values.get("most")))


def _named(values: Any, files: Sequence[arrivals.Arrival]) -> Model:
    if "zoo" in values:
        untrained = values["zoo"] in zoo.MODELS and not values["pretrained"]
        return Model(name=values["zoo"], zoo=values["zoo"], untrained=untrained)
    if hub := values.get("hub"):
        return Model(name=hub.repo, hub=str(hub))
    if path := values.get("server_path"):
        # A snapshot in the Hub's cache is named after its commit.
        named = path.parent.parent if path.parent.name == "snapshots" else path
        name = (
            named.name.removeprefix("models--").replace("--", "/") if named != path else path.name
        )
        return Model(name=name or str(path), server_path=str(path))
    local = paths.local_name([path for path, _ in files])
    name = arrivals.loose_name(files) if local == "." else local
    return Model(name=name, local_name=local if len(files) > 1 else "")


class ZooViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    serializer_class = ZooEntry
    filter_backends = ()

    def get_queryset(self) -> Any:
        return list(zoo.MODELS.values())
