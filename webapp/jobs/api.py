import mimetypes
from functools import partial
from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import reverse
from django.utils.http import content_disposition_header
from django_filters import CharFilter, FilterSet, IsoDateTimeFilter, NumberFilter
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.errors import StagecutError
from partitioner.plan.plan import Plan
from webapp import storage
from webapp.accounts import limits
from webapp.api.deleting import DeletableViewSet
from webapp.api.downloads import AnyAccept
from webapp.api.owned import validated
from webapp.api.paging import Paging
from webapp.api.schema import reference, typed
from webapp.jobs import chat, lifecycle, submitting
from webapp.jobs.commands import command_line, curl_call
from webapp.jobs.downloads import Downloads, MachineDownloads
from webapp.jobs.idempotency import submit_once
from webapp.jobs.models import TRIED_NAME, Artifact, Job, Worker
from webapp.jobs.serializers import (
    Equivalents,
    JobSerializer,
    JobSummary,
    NewJob,
    Resumption,
    Trial,
    WorkerSerializer,
)
from webapp.jobs.tables import as_csv


def trigger_of(request: Request) -> str:
    return "api" if request.auth else "browser"


class JobFilter(FilterSet):  # type: ignore[misc]
    model = NumberFilter()
    plan = NumberFilter()
    without = CharFilter("kind", exclude=True, help_text="A kind to leave out.")
    created_after = IsoDateTimeFilter("created_at", "gte")
    created_before = IsoDateTimeFilter("created_at", "lt")

    class Meta:
        model = Job
        fields = ("kind", "state")


_KEY = OpenApiParameter(
    "Idempotency-Key",
    location=OpenApiParameter.HEADER,
    description="A request sent again with the same key gets the first job, and starts no other.",
)
_NETWORK = [
    OpenApiParameter("address", many=True, description="Of each machine after the first."),
    OpenApiParameter("port", int, description="A stage listens on this port plus its number."),
]
_CHAT = {"application/json": typed(chat.ChatRequest)}
_EVENTS = Paging().get_paginated_response_schema({"type": "array", "items": reference("JobEvent")})


class JobViewSet(DeletableViewSet):
    queryset = Job.objects.prefetch_related("artifacts").defer("trace")
    filterset_class = JobFilter

    def get_serializer_class(self) -> Any:
        return JobSummary if self.action == "list" else JobSerializer

    def filter_queryset(self, queryset: Any) -> Any:
        found = super().filter_queryset(queryset)
        if self.action == "list":
            return found.defer("result", "plan_document", "earlier_history")
        # In the same query, since either may be deleted before a second one.
        return found.select_related("model", "plan")

    @extend_schema(request=NewJob, responses={201: JobSerializer}, parameters=[_KEY])
    def create(self, request: Request) -> Response:
        def submit(**fields: Any) -> Job:
            new = validated(NewJob, request)
            return submitting.submit_plan(
                new["plan"], new["kind"], new["params"], trigger_of(request), **fields
            )

        return Response(self.get_serializer(submit_once(request, submit)).data, 201)

    def perform_destroy(self, instance: Job) -> None:
        lifecycle.require_deletable(instance)
        instance.delete()

    @extend_schema(request=NewJob, responses=Equivalents)
    @action(detail=False, methods=["post"])
    def command(self, request: Request) -> Response:
        """Check a job without starting it, and give its command line and API call."""
        new = validated(NewJob, request)
        model, url = new["plan"].model, request.build_absolute_uri(reverse("job-list"))
        line = command_line(new["spec"], new["names"], model, Plan.from_dict(new["plan"].document))
        given = dict(request.data).get("params", {})
        body = {"kind": new["kind"], "plan": new["plan"].pk, "params": given}
        return Response({"command": line, "curl": curl_call(url, body)})

    @extend_schema(request=None, responses={201: JobSerializer})
    @action(detail=True, methods=["post"])
    def rerun(self, request: Request, pk: str) -> Response:
        """Start a new job with the same parameters, on the plan as it was then."""
        job = submitting.rerun(self.get_object(), trigger_of(request))
        return Response(self.get_serializer(job).data, 201)

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.STR})
    @action(detail=True, content_negotiation_class=AnyAccept)
    def csv(self, request: Request, pk: str) -> HttpResponseBase:
        """The result's main table."""
        job = self.get_object()
        if job.result is None:
            raise StagecutError("wrong_state", "The job has no result. Wait for it to succeed.")
        disposition = content_disposition_header(True, job.file_name("result.csv")) or ""
        headers = {"Content-Disposition": disposition}
        return HttpResponse(as_csv(job), "text/csv; charset=utf-8", headers=headers)

    @extend_schema(request=Resumption, responses={201: JobSerializer})
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, pk: str) -> Response:
        """Start a new job from a stopped training job's last checkpoint."""
        changes = validated(Resumption, request)
        job = submitting.resume(self.get_object(), changes, trigger_of(request))
        return Response(self.get_serializer(job).data, 201)

    @extend_schema(request=Trial, responses={201: JobSerializer})
    @action(detail=True, methods=["post"], url_path="try")
    def try_it(self, request: Request, pk: str) -> Response:
        """Start a job that runs this partition's stages on a sample, beside the unsplit model."""
        partition, params, files = self.get_object(), validated(Trial, request), {}
        submitting.require_bundle(partition)
        if upload := params.get("file"):
            limits.require_storage(request.user.pk, upload.size)
            params["file"], files = upload.name, {TRIED_NAME: storage.store(upload)}
        job = submitting.try_bundle(partition, params, files, trigger_of(request))
        return Response(self.get_serializer(job).data, 201)

    @extend_schema(request=_CHAT, responses={201: JobSerializer}, parameters=[_KEY])
    @action(detail=True, methods=["post"])
    def generate(self, request: Request, pk: str) -> Response:
        """Start a job in which this partition's language model replies, in `text` events."""
        partition, params = self.get_object(), chat.read_request(request.data)
        submit = partial(submitting.generate, partition, params, trigger_of(request))
        job = submit_once(request, submit, f"partition {partition.pk}")
        return Response(self.get_serializer(job).data, 201)

    @extend_schema(request=None, responses={202: JobSerializer})
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, pk: str) -> Response:
        """Stop the job. One that has finished stays as it is."""
        lifecycle.cancel(self.get_object())
        return Response(self.get_serializer(self.get_object()).data, 202)

    @extend_schema(parameters=[OpenApiParameter("after", int)], responses={200: _EVENTS})
    @action(detail=True)
    def events(self, request: Request, pk: str) -> Response:
        """The events that the websocket sends, for clients that poll."""
        field = serializers.IntegerField(min_value=0)
        after = field.run_validation(request.query_params.get("after", 0))
        page = self.paginate_queryset(self.get_object().events.filter(seq__gt=after))
        return self.get_paginated_response([event.to_message() for event in page or ()])

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(detail=True, url_path=r"artifacts/(?P<name>[^/]+)", content_negotiation_class=AnyAccept)
    def artifact(self, request: Request, pk: str, name: str) -> HttpResponseBase:
        return send_artifact(get_object_or_404(self.get_object().artifacts, name=name))

    @extend_schema(parameters=_NETWORK, responses={200: typed(MachineDownloads)})
    @action(detail=True)
    def downloads(self, request: Request, pk: str) -> Response:
        """A partition's download for each machine, and what to type there."""
        return Response(Downloads(self.get_object()).listed(request.query_params))

    @extend_schema(
        operation_id="jobs_download", responses={(200, "application/zip"): OpenApiTypes.BINARY}
    )
    @action(
        detail=True, url_path=r"downloads/(?P<number>\d{1,6})", content_negotiation_class=AnyAccept
    )
    def download(self, request: Request, pk: str, number: str) -> HttpResponseBase:
        """Only one machine's stages, with the script and the list of its packages."""
        return Downloads(self.get_object()).send(int(number))


def send_artifact(artifact: Artifact) -> HttpResponseBase:
    content_type = mimetypes.guess_type(artifact.name)[0] or "application/octet-stream"
    digests = [digest for _, digest in artifact.contents]
    return storage.send(digests, content_type, artifact.job.file_name(artifact.name))


class WorkerViewSet(mixins.ListModelMixin, viewsets.GenericViewSet[Worker]):
    """The workers that are online."""

    serializer_class = WorkerSerializer

    def get_queryset(self) -> Any:
        return Worker.online()
