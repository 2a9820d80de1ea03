"""Machines say for themselves what they are, so nothing here can be edited."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from webapp.jobs.admin import ReadOnly
from webapp.machines import roster
from webapp.machines.api import may_manage
from webapp.machines.models import Machine


@admin.register(Machine)
class MachineAdmin(ReadOnly, admin.ModelAdmin[Machine]):
    list_display = ("name", "state", "address", "cores", "bandwidth_mbps", "last_seen_at")
    search_fields = ("name", "address")
    exclude = ("digest", "holder")
    readonly_fields = ("state", "created_at")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return may_manage(request.user)

    def delete_model(self, request: HttpRequest, obj: Machine) -> None:
        roster.remove(obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Machine]) -> None:
        for machine in queryset:
            roster.remove(machine)
