"""The job history. Jobs are records of what happened, so nothing here can be edited."""

import secrets
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.contrib.admin.helpers import ActionForm
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import DurationField, ExpressionWrapper, F, Q, QuerySet
from django.db.models.fields.json import KT
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect
from django.urls import URLPattern, path, reverse
from django.utils import timezone
from django.utils.dateparse import parse_datetime
from django.utils.html import format_html, format_html_join
from django.utils.http import content_disposition_header
from django.utils.text import Truncator
from django.views.decorators.http import require_POST

from partitioner.errors import StagecutError
from partitioner.wording import plural
from webapp.deployments.models import Deployment
from webapp.jobs import admin_text, lifecycle, submitting
from webapp.jobs.api import send_artifact
from webapp.jobs.models import UNFINISHED, Artifact, Event, Job, Worker
from webapp.jobs.setup import setup_of

_MOST_JOBS_NAMED = 20
_PAUSES = ExpressionWrapper(F("paused_seconds") * timedelta(seconds=1), DurationField())
_DOCUMENTS: dict[str, Callable[[Job], Any]] = {
    "parameters.json": lambda job: job.params,
    "plan.json": lambda job: job.plan_document,
    "result.json": lambda job: job.result,
    "error.txt": lambda job: job.error and f"{job.error['code']}: {job.error['detail']}",
    "traceback.txt": lambda job: job.trace,
    "log.json": lambda job: [event.to_message() for event in job.events.all()],
}


class ReadOnly:
    def has_add_permission(self, *_: Any, **__: Any) -> bool:
        return False

    def has_change_permission(self, *_: Any, **__: Any) -> bool:
        return False


class ArtifactInline(ReadOnly, admin.TabularInline[Artifact, Job]):
    model = Artifact
    fields = readonly_fields = ("download", "size", "sha256")
    can_delete = False

    def download(self, artifact: Artifact) -> str:
        url = reverse("admin:artifact", args=[artifact.pk])
        return format_html('<a href="{}">{}</a>', url, artifact.name)


class ErrorCodeFilter(admin.SimpleListFilter):
    title = "error code"
    parameter_name = "code"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        failed = Job.objects.filter(error__isnull=False).annotate(code=KT("error__code"))
        codes = failed.order_by("code").values_list("code", flat=True).distinct()
        return [(code, code) for code in codes]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Job]) -> QuerySet[Job]:
        return queryset.filter(error__code=self.value()) if self.value() else queryset


def _all_listed(request: HttpRequest, jobs: QuerySet[Job]) -> QuerySet[Job]:
    """What "Select all" means: not the jobs that came to match after the list was drawn."""
    drawn = parse_datetime(request.POST.get("drawn", ""))
    if drawn is None:
        return jobs
    jobs = jobs.exclude(created_at__gt=drawn)
    moved = Q(finished_at__gt=drawn)
    if "state__exact" in request.GET:
        moved |= Q(started_at__gt=drawn)
    elif not request.GET.keys() & {"code", "q"}:
        return jobs
    if Job.objects.filter(moved, created_at__lte=drawn).exists():
        messages.warning(request, "Jobs whose state changed after the list was drawn are left out.")
    return jobs.exclude(moved)


class JobActionForm(ActionForm):
    drawn = forms.CharField(
        label="", required=False, initial=timezone.now, widget=forms.HiddenInput
    )
    key = forms.CharField(
        label="", required=False, initial=secrets.token_hex, widget=forms.HiddenInput
    )


@transaction.atomic
def _rerun_once(request: HttpRequest, job: Job) -> Job:
    """Each drawing of a form has a key, so a form that is sent twice starts one job."""
    given = request.POST.get("key") or secrets.token_hex()
    key = f"admin-{job.pk}-{given[:100]}"
    # The second request waits here for the first.
    submitting.take_turn(job.owner_id)
    again = Job.objects.filter(owner=job.owner_id, idempotency_key=key).first()
    if again is None:
        again = submitting.rerun(job, "admin")
        Job.objects.filter(pk=again.pk).update(idempotency_key=key)
    return again


def _ran_again(job: Job, again: Job) -> str:
    notices = (event.data["message"] for event in again.events.filter(type="notice"))
    return " ".join([f"Job {job.pk} runs again as job {again.pk}.", *notices])


def _link(job: Job) -> str:
    return format_html('<a href="{}">{}</a>', reverse("admin:jobs_job_change", args=[job.pk]), job)


def _excerpt(job: Job, name: str) -> str:
    url = reverse("admin:jobs_job_document", args=[job.pk, name])
    return admin_text.excerpt(_DOCUMENTS[name](job), url)


def _first_few(lines: Sequence[str]) -> Sequence[str]:
    others = len(lines) - _MOST_JOBS_NAMED
    return [*lines[:_MOST_JOBS_NAMED], f"and {others:,} more"] if others > 0 else lines


@admin.register(Job)
class JobAdmin(ReadOnly, admin.ModelAdmin[Job]):
    list_display = ("id", "kind", "subject", "state", "user", "created", "duration", "code")
    list_display_links = ("id", "kind")
    list_filter = ("state", "kind", ErrorCodeFilter, "owner", "created_at")
    list_select_related = ("owner",)
    date_hierarchy = "created_at"
    search_fields = (
        *("model_name", "plan_name", "owner__username"),
        *("=id", "error__code", "error__detail"),
    )
    search_help_text = "By id, model, plan, owner, error code or error message."
    fieldsets = (
        (None, {"fields": (("kind", "state", "trigger"), ("owner", "model_name"), "parameters")}),
        ("What ran", {"fields": ("plan_name", "cuts_and_targets", "data", "options", "resumed")}),
        ("Run", {"fields": (("created_at", "started_at", "duration"), ("worker", "attempt"))}),
        ("Error", {"fields": ("cause", "traceback")}),
        ("Plan and result", {"fields": ("plan_as_run", "outcome"), "classes": ("collapse",)}),
    )
    inlines = (ArtifactInline,)
    actions = ("cancel", "rerun")
    action_form = JobActionForm

    class Media:
        css = {"all": ("admin-jobs.css",)}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Job]:
        return (
            super()
            .get_queryset(request)
            .defer("result", "plan_document", "earlier_history", "trace")
        )

    def get_fieldsets(self, request: HttpRequest, obj: Job | None = None) -> Any:
        return [part for part in self.fieldsets if part[0] != "Error" or (obj and obj.error)]

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view
        return [
            path("artifact/<int:pk>/", view(self.send), name="artifact"),
            path("<int:pk>/document/<name>", view(self.send_document), name="jobs_job_document"),
            path("<int:pk>/rerun/", view(require_POST(self.rerun_one)), name="jobs_job_rerun"),
            path("<int:pk>/cancel/", view(require_POST(self.cancel_one)), name="jobs_job_cancel"),
            *super().get_urls(),
        ]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        # The table needs the sidebar's room.
        return super().changelist_view(request, {"is_nav_sidebar_enabled": False})

    def response_action(
        self, request: HttpRequest, queryset: QuerySet[Job], *args: Any, **kwargs: Any
    ) -> Any:
        if request.POST.get("select_across") == "1":
            jobs = _all_listed(request, queryset)
        else:
            # A ticked job is meant, even if it no longer matches the list's filter.
            jobs = self.get_queryset(request)
        return super().response_action(request, jobs, *args, **kwargs)

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> HttpResponse:
        job, asked = context["original"], request.GET
        context |= {
            "title": f"Job {job.pk}",
            "subtitle": None,
            "log": admin_text.log_page(job, asked.get("type", ""), asked.get("page", "")),
            "unfinished": job.state in UNFINISHED,
            "key": secrets.token_hex(),
        }
        return super().render_change_form(request, context, *args, **kwargs)

    def send(self, request: HttpRequest, pk: int) -> HttpResponseBase:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return send_artifact(get_object_or_404(Artifact, pk=pk))

    def send_document(self, request: HttpRequest, pk: int, name: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if name not in _DOCUMENTS:
            raise Http404
        job = get_object_or_404(Job, pk=pk)
        headers = {"Content-Disposition": content_disposition_header(True, job.file_name(name))}
        text = admin_text.as_text(_DOCUMENTS[name](job))
        return HttpResponse(text, "text/plain; charset=utf-8", headers=headers)

    @admin.display(ordering="model_name", description="Model or data set")
    def subject(self, job: Job) -> str:
        cuts = ", ".join(stage["cut"] for stage in job.stages[:-1])
        plan = job.plan_name and f"Plan: {job.plan_name}"
        lines = job.model_name, plan, cuts and f"Cut after {cuts}"
        return admin_text.in_lines(Truncator(line).chars(60) for line in lines if line)

    @admin.display(ordering="owner__username", description="Owner")
    def user(self, job: Job) -> str:
        return Truncator(job.owner.username).chars(30)

    @admin.display(ordering="created_at", description="Created (UTC)")
    def created(self, job: Job) -> str:
        return f"{job.created_at:%Y-%m-%d %H:%M}"

    @admin.display(ordering=F("finished_at") - F("started_at") - _PAUSES)
    def duration(self, job: Job) -> str:
        return "" if job.seconds is None else f"{job.seconds:.1f} s"

    @admin.display(ordering=KT("error__code"), description="Error")
    def code(self, job: Job) -> str:
        return str(job.error["code"]) if job.error else ""

    def cause(self, job: Job) -> str:
        return _excerpt(job, "error.txt")

    def parameters(self, job: Job) -> str:
        return _excerpt(job, "parameters.json")

    def cuts_and_targets(self, job: Job) -> str:
        return admin_text.in_lines(map(admin_text.stage_line, job.stages))

    def data(self, job: Job) -> str:
        return admin_text.named_values(setup_of(job)["data"])

    @admin.display(description="Options, where not the default")
    def options(self, job: Job) -> str:
        return admin_text.named_values(setup_of(job)["options"])

    def resumed(self, job: Job) -> str:
        links = [("From", job.resumes)] if job.resumes else []
        links += [("As", later) for later in Job.objects.filter(resumes=job).defer("result")]
        lines = ((word, _link(other)) for word, other in links)
        return format_html_join("", "<div>{} {}</div>", lines) or "-"

    def traceback(self, job: Job) -> str:
        return _excerpt(job, "traceback.txt")

    def plan_as_run(self, job: Job) -> str:
        return _excerpt(job, "plan.json")

    @admin.display(description="Result")
    def outcome(self, job: Job) -> str:
        return _excerpt(job, "result.json")

    @admin.action(description="Cancel the selected jobs", permissions=["delete"])
    def cancel(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        active = list(queryset.filter(finished_at=None))
        for job in active:
            lifecycle.cancel(job)
        self.message_user(request, f"Cancelled {plural(len(active), 'job')}.")

    @admin.action(description="Run the selected jobs again", permissions=["delete"])
    def rerun(self, request: HttpRequest, queryset: QuerySet[Job]) -> None:
        started, refusals = [], []
        for job in queryset:
            try:
                started.append(_ran_again(job, _rerun_once(request, job)))
            except StagecutError as error:
                refusals.append(f"Job {job.pk}: {error.detail}")
        for lines, level in ((started, messages.INFO), (refusals, messages.ERROR)):
            for line in _first_few(lines):
                self.message_user(request, line, level)

    def cancel_one(self, request: HttpRequest, pk: int) -> HttpResponse:
        job = self._to_act_on(request, pk)
        lifecycle.cancel(job)
        if job.cancel_requested:
            self.message_user(request, f"Cancelled job {pk}.")
        else:
            self.message_user(request, f"Job {pk} had already finished.", messages.WARNING)
        return redirect("admin:jobs_job_change", pk)

    def rerun_one(self, request: HttpRequest, pk: int) -> HttpResponse:
        job = self._to_act_on(request, pk)
        try:
            again = _rerun_once(request, job)
        except StagecutError as error:
            self.message_user(request, f"Job {pk}: {error.detail}", messages.ERROR)
            return redirect("admin:jobs_job_change", pk)
        self.message_user(request, _ran_again(job, again))
        return redirect("admin:jobs_job_change", again.pk)

    def _to_act_on(self, request: HttpRequest, pk: int) -> Job:
        if not self.has_delete_permission(request):
            raise PermissionDenied
        return get_object_or_404(Job, pk=pk)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Counts in place of every event, and the API's reasons to refuse."""
        most = settings.MOST_JOBS_DELETED
        jobs, refusals = list(objs[: most + 1]), []
        if len(jobs) > most:
            return [], {}, set(), [f"At most {most:,} jobs are deleted at once. Filter the list."]
        for job in jobs:
            try:
                lifecycle.require_deletable(job)
            except StagecutError as error:
                refusals.append(format_html("{}. {}", _link(job), error.detail))
        counts = {
            "jobs": len(jobs),
            "log events": Event.objects.filter(job__in=objs).count(),
            "files to download": Artifact.objects.filter(job__in=objs).count(),
            "deployments that serve them": Deployment.objects.filter(job__in=objs).count(),
            "checkpoints to resume from": sum(map(submitting.can_resume, jobs)),
        }
        summary = {name: f"{count:,}" for name, count in counts.items() if count}
        return _first_few([_link(job) for job in jobs]), summary, set(), _first_few(refusals)


@admin.register(Worker)
class WorkerAdmin(ReadOnly, admin.ModelAdmin[Worker]):
    list_display = ("name", "cores", "heartbeat_at", "can_run")

    def can_run(self, worker: Worker) -> str:
        return ", ".join(worker.abilities)
