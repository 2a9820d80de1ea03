"""The job history. Jobs are records of what happened, so nothing here can be edited."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from webapp.jobs import lifecycle
from webapp.jobs.models import Artifact, Event, Job, Worker


class ReadOnly:
    def has_add_permission(self, *_: Any, **__: Any) -> bool:
        return False

    def has_change_permission(self, *_: Any, **__: Any) -> bool:
        return False


class EventInline(ReadOnly, admin.TabularInline[Event, Job]):
    model = Event
    fields = readonly_fields = ("seq", "at", "type", "data")


class ArtifactInline(ReadOnly, admin.TabularInline[Artifact, Job]):
    model = Artifact


@admin.register(Job)
class JobAdmin(ReadOnly, admin.ModelAdmin[Job]):
    list_display = ("id", "kind", "model_name", "state", "owner", "created_at", "duration")
    list_display_links = ("id", "kind")
    list_filter = ("state", "kind", "owner", "created_at")
    list_select_related = ("owner",)
    search_fields = ("model_name", "owner__username", "=id")
    inlines = (ArtifactInline, EventInline)
    actions = ("cancel",)

    @admin.display(description="Duration")
    def duration(self, job: Job) -> str:
        return "" if job.seconds is None else f"{job.seconds:.1f} s"

    @admin.action(description="Cancel the selected jobs", permissions=["delete"])
    def cancel(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        for job in queryset:
            lifecycle.cancel(job)


@admin.register(Worker)
class WorkerAdmin(ReadOnly, admin.ModelAdmin[Worker]):
    list_display = ("name", "cores", "heartbeat_at")
