from typing import Any

from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from webapp.api.owned import OwnedViewSet
from webapp.api.permissions import require_owner
from webapp.dependents import dependents_of
from webapp.jobs.submitting import take_turn


class DependentsSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(help_text="jobs, plans, models, artifacts or users.")
    effect = serializers.CharField(
        help_text="deleted, cancelled, cannot_resume, may_fail, needs_upload, loses_access or kept."
    )
    ids = serializers.ListField(child=serializers.IntegerField())
    detail = serializers.CharField()


class DeletableViewSet(mixins.DestroyModelMixin, OwnedViewSet):
    @transaction.atomic
    def destroy(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        take_turn(request.user.pk)
        return super().destroy(request, *args, **kwargs)

    @extend_schema(responses=DependentsSerializer(many=True))
    @action(detail=True, filter_backends=(), pagination_class=None)
    def dependents(self, request: Request, pk: str) -> Response:
        """What deleting this would do to other things."""
        row = self.get_object()
        require_owner(request, row)
        return Response(DependentsSerializer(list(dependents_of(row)), many=True).data)
