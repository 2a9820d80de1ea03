from typing import Any

from django.db import transaction
from django.db.models import OuterRef, Subquery
from django.http import HttpResponseBase
from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.formats import zoo
from partitioner.formats.sidecars import TOKENIZER_NAME
from partitioner.graph.stored import GraphDict
from webapp import storage
from webapp.accounts import limits
from webapp.api.owned import validated
from webapp.api.schema import typed
from webapp.api.updating import EditableViewSet
from webapp.jobs import lifecycle, submitting
from webapp.jobs.api import trigger_of
from webapp.jobs.models import Job
from webapp.library.models import Model, ModelState
from webapp.library.reading import require_reading
from webapp.library.serializers import ModelOptions, ModelSerializer, NewModel, NewReading, ZooEntry
from webapp.library.sharing import SharingMixin
from webapp.plans.estimates import PlanEstimate, estimate_plan
from webapp.plans.serializers import EstimateRequest

_IMPORTS = Job.objects.filter(model=OuterRef("pk"), kind="import").order_by("-id")


class ModelViewSet(SharingMixin, EditableViewSet):
    queryset = (
        Model.objects.annotate(import_job=Subquery(_IMPORTS.values("id")[:1]))
        .select_related("owner")
        .prefetch_related("readers")
    )
    serializer_class = ModelSerializer
    filterset_fields = ("state", "zoo", "name")

    @extend_schema(request=NewModel, responses={201: ModelSerializer})
    def create(self, request: Request) -> Response:
        """Upload a model or pick one from the zoo. Reading it is a job."""
        values = validated(NewModel, request)
        upload = values.get("file")
        limits.require_queue_room(request.user.pk)
        limits.require_storage(request.user.pk, upload.size if upload else 0)
        model = Model(
            owner_id=request.user.pk,
            name=values.get("name") or (upload.name[:200] if upload else values["zoo"]),
            zoo=values.get("zoo", ""),
            untrained="zoo" in values and not values["pretrained"],
            file=storage.store(upload) if upload else "",
        )
        return self._import(request, model, values, 201)

    @extend_schema(request=NewReading, responses={201: ModelSerializer, 202: ModelSerializer})
    @action(detail=True, methods=["post"], url_path="import")
    def read_again(self, request: Request, pk: str) -> Response:
        """Read the model again with other sizes, samples, processing or weights.

        Another signature or other outputs give another graph, so they make a new model.
        """
        model, values = self.get_object(), validated(NewReading, request)
        if not (values.get("signature") or values.get("outputs")):
            return self._import(request, model, values, 202)
        name = f"{model.name} ({values.get('signature') or 'other outputs'})"[:200]
        copy = Model(owner=model.owner, name=name, file=model.file, weights=model.weights)
        return self._import(request, copy, values, 201)

    def _import(self, request: Request, model: Model, values: Any, status: int) -> Response:
        params = {key: values[key] for key in ModelOptions.__annotations__ if key in values}
        weights, inputs = "", {}
        if tokenizer := params.get("tokenizer"):
            limits.require_storage(request.user.pk, tokenizer.size)
            params["tokenizer"], inputs = tokenizer.name, {TOKENIZER_NAME: storage.store(tokenizer)}
        if "weights" in values:
            limits.require_storage(request.user.pk, values["weights"].size)
            weights = storage.store(values["weights"])
        with transaction.atomic():
            submitting.take_turn(model.owner_id)
            if model.pk:
                model = get_object_or_404(Model, pk=model.pk)
                require_reading(model, values.get("reading"))
            # A model that works keeps its weights until the job has found that the new ones fit.
            if model.state != ModelState.READY:
                model.weights, weights = weights or model.weights, ""
                # Saving the whole row could undo what an import has written meanwhile.
                model.save(update_fields=["weights", "size"] if model.pk else None)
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
        return storage.send(model.graph_file, "application/json")

    @extend_schema(request=EstimateRequest, responses={200: typed(PlanEstimate)})
    @action(detail=True, methods=["post"])
    def estimate(self, request: Request, pk: str) -> Response:
        """What a plan would cost and what would cross its splits. Nothing is saved."""
        graph = self.get_object().graph
        values = validated(EstimateRequest, request)
        plan = EstimateRequest.to_plan(values, graph)
        workload = values["batch_size"], values["training"]
        return Response(estimate_plan(graph, plan, *workload, values["node_times"]))


class ZooViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Any]):
    serializer_class = ZooEntry
    filter_backends = ()

    def get_queryset(self) -> Any:
        return list(zoo.MODELS.values())
