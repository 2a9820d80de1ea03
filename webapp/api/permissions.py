"""Who may change things: not a read-only token, and not someone that they are shared with."""

from typing import Any

from rest_framework import permissions
from rest_framework.exceptions import PermissionDenied
from rest_framework.request import Request

# These are posted for the size of their request, and change nothing.
_READING_ACTIONS = ("estimate", "cuts", "command")


def _only_reads(request: Request, view: Any) -> bool:
    return request.method in permissions.SAFE_METHODS or view.action in _READING_ACTIONS


def require_owner(request: Request, found: Any) -> None:
    if found.owner_id != request.user.pk:
        detail = "This is shared with you for reading. Only its owner can change or run it."
        raise PermissionDenied(detail, "read_only")


class MayWrite(permissions.IsAuthenticated):
    def has_permission(self, request: Request, view: Any) -> bool:
        if getattr(request.auth, "read_only", False) and not _only_reads(request, view):
            detail = "This token can only read. Make another on the account page."
            raise PermissionDenied(detail, "read_only")
        return super().has_permission(request, view)

    def has_object_permission(self, request: Request, view: Any, obj: Any) -> bool:
        if not _only_reads(request, view):
            require_owner(request, obj)
        return True
