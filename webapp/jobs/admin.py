"""The job history. Jobs are records of what happened, so nothing here can be edited."""

import json
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import F, QuerySet
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html

from partitioner.errors import StagecutError
from partitioner.wording import plural
from webapp.jobs import lifecycle
from webapp.jobs.api import send_artifact
from webapp.jobs.models import Artifact, Event, Job, Worker


class ReadOnly:
    def has_add_permission(self, *_: Any, **__: Any) -> bool:
        return False

    def has_change_permission(self, *_: Any, **__: Any) -> bool:
        return False


class EventInline(ReadOnly, admin.TabularInline[Event, Job]):
    model = Event
    fields = readonly_fields = ("seq", "at", "type", "data")
    can_delete = False


class ArtifactInline(ReadOnly, admin.TabularInline[Artifact, Job]):
    model = Artifact
    fields = readonly_fields = ("download", "size", "sha256")
    can_delete = False

    def download(self, artifact: Artifact) -> str:
        url = reverse("admin:artifact", args=[artifact.pk])
        return format_html('<a href="{}">{}</a>', url, artifact.name)


def _pretty(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return format_html('<pre style="white-space: pre-wrap; margin: 0">{}</pre>', text)


@admin.register(Job)
class JobAdmin(ReadOnly, admin.ModelAdmin[Job]):
    list_display = ("id", "kind", "model_name", "state", "owner", "created_at", "duration", "code")
    list_display_links = ("id", "kind")
    list_filter = ("state", "kind", "owner", "created_at")
    list_select_related = ("owner",)
    date_hierarchy = "created_at"
    search_fields = ("model_name", "owner__username", "=id", "error__detail")
    fieldsets = (
        (None, {"fields": (("kind", "state", "trigger"), ("owner", "model_name"), "parameters")}),
        ("Run", {"fields": (("created_at", "started_at", "duration"), ("worker", "attempt"))}),
        ("Error", {"fields": ("cause", "traceback")}),
        ("Plan and result", {"fields": ("plan_document", "result"), "classes": ("collapse",)}),
    )
    inlines = (ArtifactInline, EventInline)
    actions = ("cancel", "rerun")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        return super().get_queryset(request).defer("result", "plan_document", "trace")

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.send)
        return [path("artifact/<int:pk>/", view, name="artifact"), *super().get_urls()]

    def send(self, request: HttpRequest, pk: int) -> HttpResponseBase:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return send_artifact(get_object_or_404(Artifact, pk=pk))

    @admin.display(ordering=F("finished_at") - F("started_at"))
    def duration(self, job: Job) -> str:
        return "" if job.seconds is None else f"{job.seconds:.1f} s"

    @admin.display(description="Error")
    def code(self, job: Job) -> str:
        return str(job.error["code"]) if job.error else ""

    def cause(self, job: Job) -> str:
        return f"{job.error['code']}: {job.error['detail']}" if job.error else ""

    def parameters(self, job: Job) -> str:
        return _pretty(job.params)

    def traceback(self, job: Job) -> str:
        return _pretty(job.trace)

    @admin.action(description="Cancel the selected jobs", permissions=["delete"])
    def cancel(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        active = list(queryset.filter(finished_at=None))
        for job in active:
            lifecycle.cancel(job)
        self.message_user(request, f"Cancelled {plural(len(active), 'job')}.")

    @admin.action(description="Run the selected jobs again", permissions=["delete"])
    def rerun(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        for job in queryset:
            try:
                again = lifecycle.rerun(job, "admin")
                self.message_user(request, f"Job {job.pk} runs again as job {again.pk}.")
            except StagecutError as error:
                self.message_user(request, f"Job {job.pk}: {error.detail}", messages.ERROR)


@admin.register(Worker)
class WorkerAdmin(ReadOnly, admin.ModelAdmin[Worker]):
    list_display = ("name", "cores", "heartbeat_at", "can_run")

    def can_run(self, worker: Worker) -> str:
        return ", ".join(worker.abilities)
