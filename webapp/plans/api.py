from typing import Any

from django_filters import FilterSet, NumberFilter
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins

from webapp.api.updating import EditableViewSet
from webapp.plans.models import SavedPlan
from webapp.plans.serializers import PlanChange, PlanRequest, PlanSerializer


class PlanFilter(FilterSet):  # type: ignore[misc]
    # A plain number: a choice of models would tell whether another user's id exists.
    model = NumberFilter()

    class Meta:
        model = SavedPlan
        fields = ("name",)


@extend_schema_view(
    list=extend_schema(responses=PlanSerializer),
    retrieve=extend_schema(responses=PlanSerializer),
    create=extend_schema(responses={201: PlanSerializer}),
    partial_update=extend_schema(responses=PlanSerializer),
)
class PlanViewSet(mixins.CreateModelMixin, EditableViewSet):
    queryset = SavedPlan.objects.all()
    filterset_class = PlanFilter

    def get_serializer_class(self) -> Any:
        return PlanChange if self.action == "partial_update" else PlanRequest
