from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import mixins, permissions, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request
from rest_framework.response import Response

from partitioner.errors import StagecutError
from webapp.api.owned import validated
from webapp.api.permissions import MayWrite
from webapp.jobs.models import Worker
from webapp.machines import addresses, roster
from webapp.machines.models import Listener, Machine, is_recent
from webapp.machines.serializers import (
    InvitedMachineSerializer,
    JoinedMachineSerializer,
    ListeningSerializer,
    NewAddressSerializer,
    NewMachineSerializer,
)


def may_manage(user: Any) -> bool:
    """A machine may run code on the dashboard's computer, so no lesser right will do."""
    return bool(user.is_superuser)


class AdministratorsWrite(MayWrite):
    def has_permission(self, request: Request, view: Any) -> bool:
        if not super().has_permission(request, view):
            return False
        if request.method not in permissions.SAFE_METHODS and not may_manage(request.user):
            detail = "Only an administrator can add, change or remove machines. Ask one."
            raise PermissionDenied(detail, "administrators_only")
        return True

    def has_object_permission(self, request: Request, view: Any, obj: Any) -> bool:
        return True


class MachineViewSet(mixins.DestroyModelMixin, viewsets.ReadOnlyModelViewSet[Machine]):
    """Everyone may plan on them. Removing one ends its access, and the others then rejoin."""

    queryset = Machine.objects.all()
    serializer_class = JoinedMachineSerializer
    permission_classes = (AdministratorsWrite,)
    lookup_value_regex = r"\d{1,18}"
    filterset_fields = ("name",)

    @extend_schema(request=NewMachineSerializer, responses={201: InvitedMachineSerializer})
    def create(self, request: Request) -> Response:
        machine, line = roster.add(validated(NewMachineSerializer, request)["name"])
        return Response(InvitedMachineSerializer(machine, context={"line": line}).data, 201)

    def perform_destroy(self, instance: Machine) -> None:
        roster.remove(instance)

    @extend_schema(request=None, responses=InvitedMachineSerializer)
    @action(detail=True, methods=["post"])
    def renew(self, request: Request, pk: str) -> Response:
        """A new join line. The old one loses its access."""
        machine = self.get_object()
        line = roster.renew(machine)
        return Response(InvitedMachineSerializer(machine, context={"line": line}).data)

    @extend_schema(request=None, responses={202: JoinedMachineSerializer})
    @action(detail=True, methods=["post"])
    def measure(self, request: Request, pk: str) -> Response:
        """Measure its link again. `is_measuring` holds until that is done."""
        roster.measure(machine := self.get_object())
        return Response(JoinedMachineSerializer(machine).data, 202)

    @extend_schema(responses=ListeningSerializer)
    @action(detail=False, filter_backends=(), pagination_class=None)
    def listening(self, request: Request) -> Response:
        """Where the dashboard listens for machines."""
        listener, address, manages = (
            Listener.current(),
            addresses.current(),
            may_manage(request.user),
        )
        is_kept = listener.kept == str(address) and is_recent(listener.kept_at)
        described = {
            "address": address and str(address),
            "is_fixed": bool(addresses.fixed(listener)),
            "is_ready": is_kept and listener.is_ready,
            "problem": listener.problem if is_kept else _why_not_kept(address),
            "may_manage": manages,
            "suggestions": addresses.own_ips() if manages else [],
        }
        return Response(ListeningSerializer(described).data)

    @extend_schema(request=NewAddressSerializer, responses=ListeningSerializer)
    @listening.mapping.post
    def listen(self, request: Request) -> Response:
        """Choose the address. Join lines hold it, so those of another address stop working."""
        addresses.choose(validated(NewAddressSerializer, request)["address"] or "")
        return self.listening(request)


def _why_not_kept(address: addresses.Address | None) -> str:
    try:
        addresses.require_extra()
    except StagecutError as error:
        return error.detail
    if address and not Worker.online().exists():
        return "No worker runs, and it is a worker that listens for machines. Start one."
    if address and not address.own_ip():
        return (
            f"No worker listens on {address.host}, which is not an address of the web server's "
            "computer. Choose another, or start a worker on the computer that has it."
        )
    return ""
