import json
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from django_filters import FilterSet, NumberFilter
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request

from partitioner.plan.plan import PlanDict
from webapp.api.downloads import safe_stem
from webapp.api.schema import typed
from webapp.api.updating import EditableViewSet
from webapp.plans.models import SavedPlan
from webapp.plans.serializers import PlanChange, PlanRequest, PlanSerializer, WrittenPlan


class PlanFilter(FilterSet):  # type: ignore[misc]
    # A plain number: a choice of models would tell whether another user's id exists.
    model = NumberFilter()

    class Meta:
        model = SavedPlan
        fields = ("name",)


@extend_schema_view(
    list=extend_schema(responses=PlanSerializer),
    retrieve=extend_schema(responses=PlanSerializer),
    create=extend_schema(responses={201: WrittenPlan}),
    partial_update=extend_schema(responses=WrittenPlan),
)
class PlanViewSet(mixins.CreateModelMixin, EditableViewSet):
    queryset = SavedPlan.objects.all()
    filterset_class = PlanFilter

    def get_serializer_class(self) -> Any:
        return PlanChange if self.action == "partial_update" else PlanRequest

    @extend_schema(responses={200: typed(PlanDict)})
    @action(detail=True)
    def download(self, request: Request, pk: str) -> HttpResponse:
        """The plan as a file, for `--plan` and `Plan.load`."""
        plan = self.get_object()
        name = f"{safe_stem(plan.name, 'plan')}.json"
        headers = {"Content-Disposition": content_disposition_header(True, name) or ""}
        text = json.dumps(plan.document, indent=2) + "\n"
        return HttpResponse(text, "application/json", headers=headers)
