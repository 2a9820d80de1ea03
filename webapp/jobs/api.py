import mimetypes
from typing import Any

from django.http import HttpResponseBase
from django.shortcuts import get_object_or_404
from django.utils.text import slugify
from django_filters import FilterSet, NumberFilter
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.request import Request
from rest_framework.response import Response

from webapp import storage
from webapp.api.owned import OwnedViewSet
from webapp.jobs import lifecycle
from webapp.jobs.models import Job
from webapp.jobs.serializers import JobSerializer, JobSummary, NewJob, Resumption


def trigger_of(request: Request) -> str:
    return "api" if request.auth else "browser"


class JobFilter(FilterSet):  # type: ignore[misc]
    model = NumberFilter()
    plan = NumberFilter()

    class Meta:
        model = Job
        fields = ("kind", "state")


class _AnyAccept(DefaultContentNegotiation):
    """A download is what it is, whatever the client says that it accepts."""

    def select_renderer(self, request: Any, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type


class JobViewSet(OwnedViewSet):
    queryset = Job.objects.prefetch_related("artifacts").defer("plan_document", "trace")
    filterset_class = JobFilter

    def get_serializer_class(self) -> Any:
        return JobSummary if self.action == "list" else JobSerializer

    def filter_queryset(self, queryset: Any) -> Any:
        found = super().filter_queryset(queryset)
        return found.defer("result") if self.action == "list" else found

    @extend_schema(request=NewJob, responses={201: JobSerializer})
    def create(self, request: Request) -> Response:
        new = NewJob(data=request.data, context=self.get_serializer_context())
        new.is_valid(raise_exception=True)
        kind, plan, params = (new.validated_data[key] for key in ("kind", "plan", "params"))
        copy = {"plan": plan, "plan_document": plan.document}
        job = lifecycle.submit(plan.model, kind, params, trigger_of(request), **copy)
        return Response(self.get_serializer(job).data, 201)

    @extend_schema(request=Resumption, responses={201: JobSerializer})
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: str) -> Response:
        """Start a new job from a stopped training job's last checkpoint."""
        changes = Resumption(data=request.data)
        changes.is_valid(raise_exception=True)
        job = lifecycle.resume(self.get_object(), changes.validated_data, trigger_of(request))
        return Response(self.get_serializer(job).data, 201)

    @extend_schema(request=None, responses={202: JobSerializer})
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """Stop the job. One that has finished stays as it is."""
        lifecycle.cancel(self.get_object())
        return Response(self.get_serializer(self.get_object()).data, 202)

    @extend_schema(parameters=[OpenApiParameter("after", int)], responses=dict)
    @action(detail=True)
    def events(self, request: Request, pk: str) -> Response:
        """The events that the websocket sends, for clients that poll."""
        field = serializers.IntegerField(min_value=0)
        after = field.run_validation(request.query_params.get("after", 0))
        page = self.paginate_queryset(self.get_object().events.filter(seq__gt=after))
        return self.get_paginated_response([event.to_message() for event in page or ()])

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(
        detail=True, url_path=r"artifacts/(?P<name>[^/]+)", content_negotiation_class=_AnyAccept
    )
    def artifact(self, request: Request, pk: str, name: str) -> HttpResponseBase:
        job = self.get_object()
        artifact = get_object_or_404(job.artifacts, name=name)
        content_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
        download = f"{slugify(job.model_name.replace('.', '-'))[:60] or 'model'}-{job.pk}-{name}"
        return storage.send(artifact.sha256, content_type, download)
