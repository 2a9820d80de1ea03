from typing import Any

from django_filters import FilterSet, NumberFilter
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.decorators import action
from rest_framework.parsers import BaseParser
from rest_framework.request import Request
from rest_framework.response import Response

from webapp.api.deleting import DeletableViewSet
from webapp.api.owned import validated
from webapp.api.schema import typed
from webapp.deployments import asking, lifecycle
from webapp.deployments.figures import DeploymentFigures
from webapp.deployments.models import Deployment
from webapp.deployments.serializers import DeploymentSerializer, NewDeployment

_TRIAL = [
    OpenApiParameter("as", enum=["file", "text", "sample"], description="By default, a file."),
    OpenApiParameter("filename", description="The file's name, such as rows.csv."),
    OpenApiParameter("label_column", description="A table's column with the right answers."),
    OpenApiParameter("top", int, description="How many classes to list for each sample."),
]


class DeploymentFilter(FilterSet):  # type: ignore[misc]
    job = NumberFilter()
    model = NumberFilter("job__model")

    class Meta:
        model = Deployment
        fields = ("name",)


class _Unread(BaseParser):
    """Checking a session's CSRF token parses the body, which must reach the front as it is."""

    media_type = "*/*"

    def parse(self, stream: Any, media_type: Any = None, parser_context: Any = None) -> Any:
        return {}


class DeploymentViewSet(DeletableViewSet):
    """A partition that is served under /v2 and /v1, by its name."""

    queryset = Deployment.objects.select_related("job").defer("job__plan_document", "job__trace")
    serializer_class = DeploymentSerializer
    filterset_class = DeploymentFilter

    def get_queryset(self) -> Any:
        visible: Any = super().get_queryset()
        return visible.with_presence()

    @extend_schema(request=NewDeployment, responses={201: DeploymentSerializer})
    def create(self, request: Request) -> Response:
        made = lifecycle.create(**validated(NewDeployment, request))
        made.has_worker = False
        return Response(self.get_serializer(made).data, 201)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def stop(self, request: Request, pk: str) -> Response:
        """End its processes, and keep its name. Requests that it is answering get an error."""
        lifecycle.stop(Deployment.objects.filter(pk=self.get_object().pk))
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def start(self, request: Request, pk: str) -> Response:
        """Start one that was stopped or has failed. Any other stays as it is."""
        lifecycle.start(self.get_object())
        return self.retrieve(request)

    @extend_schema(responses={200: typed(DeploymentFigures)})
    @action(detail=True)
    def figures(self, request: Request, pk: str) -> Response:
        """Its requests, its latency and each stage's share, just now. 409 unless it listens."""
        return asking.figures(self.get_object())

    @extend_schema(
        request={"application/octet-stream": OpenApiTypes.BINARY},
        responses={200: OpenApiTypes.OBJECT},
        parameters=_TRIAL,
    )
    # Its query is the front's.
    @action(
        detail=True, methods=["post"], url_path="try", filter_backends=(), parser_classes=[_Unread]
    )
    def try_it(self, request: Request, pk: str) -> Response:
        """Run it on the picture, table or text in the body, and say what it answers."""
        return asking.trial(self.get_object(), request)
