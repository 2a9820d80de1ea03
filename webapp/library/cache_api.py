"""What is kept between jobs, so that they do nothing twice."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import viewsets
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.execution.reuse import upkeep
from webapp.api.permissions import MayWrite
from webapp.api.schema import typed


class AdministratorsOnly(MayWrite):
    def has_permission(self, request: Request, view: Any) -> bool:
        if not super().has_permission(request, view):
            return False
        # Even its size tells of other users' work.
        if not request.user.is_superuser:
            detail = "Only an administrator can see or clear the cache. Ask one."
            raise PermissionDenied(detail, "administrators_only")
        return True


class CacheViewSet(viewsets.ViewSet):
    permission_classes = (AdministratorsOnly,)

    @extend_schema(responses={200: typed(upkeep.CacheUse)})
    def use(self, request: Request) -> Response:
        """What the cache holds, of all accounts together."""
        return Response(upkeep.describe())

    @extend_schema(responses={200: typed(upkeep.CacheUse)})
    def clear(self, request: Request) -> Response:
        """Empty the cache. No result is lost, and running jobs go on."""
        return Response(upkeep.clear())
