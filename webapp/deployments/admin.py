from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from partitioner.wording import plural
from webapp.deployments import lifecycle
from webapp.deployments.models import Deployment
from webapp.jobs.admin import ReadOnly


@admin.register(Deployment)
class DeploymentAdmin(ReadOnly, admin.ModelAdmin[Deployment]):
    """It never shows `front`, which holds a secret."""

    list_display = ("name", "owner", "job", "state_now", "worker", "created_at")
    list_filter = ("state",)
    list_select_related = ("owner", "job")
    search_fields = ("name", "owner__username")
    fields = (*list_display, "context", "streams", "ready_at", "message", "cause", "trace")
    actions = ("stop",)

    def get_queryset(self, request: HttpRequest) -> Any:
        return Deployment.objects.all().with_presence()

    @admin.display(description="State", ordering="state")
    def state_now(self, deployment: Deployment) -> str:
        return deployment.state_now

    def cause(self, deployment: Deployment) -> str | None:
        return str(deployment.error["detail"]) if deployment.error else None

    @admin.action(description="Stop the selected deployments", permissions=["delete"])
    def stop(self, request: HttpRequest, queryset: QuerySet[Deployment]) -> None:
        self.message_user(request, f"Stopped {plural(lifecycle.stop(queryset), 'deployment')}.")
