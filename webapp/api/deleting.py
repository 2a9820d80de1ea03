from collections.abc import Iterable
from typing import Any

from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.errors import StagecutError
from webapp.api.owned import OwnedViewSet
from webapp.api.permissions import require_owner
from webapp.dependents import dependents_of
from webapp.jobs.submitting import take_turn


class DependentsSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(help_text="jobs, plans, models, artifacts, deployments or users.")
    effect = serializers.CharField(
        help_text="deleted, cancelled, cannot_resume, may_fail, needs_upload, loses_access or kept."
    )
    ids = serializers.ListField(child=serializers.IntegerField())
    detail = serializers.CharField()


def _harms(dependents: Iterable[Any]) -> set[tuple[str, str, int]]:
    harmed = (group for group in dependents if group["effect"] != "kept")
    return {(group["kind"], group["effect"], pk) for group in harmed for pk in group["ids"]}


class DeletableViewSet(mixins.DestroyModelMixin, OwnedViewSet):
    @transaction.atomic
    def destroy(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """`expected` may hold the dependents that you read. If more would suffer, that is a 409."""
        take_turn(request.user.pk)
        if isinstance(request.data, dict) and "expected" in request.data:
            shown = DependentsSerializer(data=request.data["expected"], many=True)
            shown.is_valid(raise_exception=True)
            found = DependentsSerializer(list(dependents_of(self.get_object())), many=True).data
            if not _harms(found) <= _harms(shown.validated_data):
                detail = "More depends on it than was shown. Read the list, and delete again."
                raise StagecutError("changed_elsewhere", detail)
        return super().destroy(request, *args, **kwargs)

    @extend_schema(responses=DependentsSerializer(many=True))
    @action(detail=True, filter_backends=(), pagination_class=None)
    def dependents(self, request: Request, pk: str) -> Response:
        """What deleting this would do to other things."""
        row = self.get_object()
        require_owner(request, row)
        return Response(DependentsSerializer(list(dependents_of(row)), many=True).data)
