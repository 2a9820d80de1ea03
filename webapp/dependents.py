"""What deleting something does to the rest, so that it can be said beforehand."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

from partitioner.wording import name_some
from webapp.deployments.models import Deployment
from webapp.jobs import submitting
from webapp.jobs.models import Job, JobState
from webapp.library.models import Dataset, Model
from webapp.plans.models import SavedPlan, SavedTarget


@dataclass(frozen=True)
class Dependents:
    kind: str
    effect: str
    ids: list[int]
    detail: str


@singledispatch
def dependents_of(row: Any) -> Iterator[Dependents]:
    raise NotImplementedError


@dependents_of.register
def _of_model(model: Model) -> Iterator[Dependents]:
    jobs = Job.objects.filter(model=model)
    stopped = jobs.filter(state__in=(JobState.FAILED, JobState.CANCELLED))
    resumable = filter(submitting.can_resume, stopped.only("kind", "state", "model"))
    yield from _jobs(jobs.unfinished(), "cancelled", "Cancelled, with all progress lost")
    yield from _jobs(resumable, "cannot_resume", "Can no longer be resumed")
    yield from _named("plans", model.plans.defer("document"), "deleted", "Plans deleted with it")
    yield from _named("users", model.readers.all(), "loses_access", "No longer shared with")
    finished = jobs.exclude(finished_at=None).exclude(kind="import").only("kind")
    yield from _jobs(
        finished, "kept", "Kept with their results and downloads, but cannot run again"
    )
    served = Deployment.objects.filter(job__model=model)
    yield from _named("deployments", served, "kept", "Deployments that stay, with their partitions")


@dependents_of.register
def _of_dataset(dataset: Dataset) -> Iterator[Dependents]:
    jobs = Job.objects.reading(dataset).exclude(kind="read_data").only("kind")
    running = jobs.filter(state=JobState.RUNNING)
    sampled = Model.objects.filter(owner=dataset.owner_id, options__inputs=dataset.pk)
    yield from _named(
        "models", sampled, "loses_samples", "Keep their sizes, and lose their samples"
    )
    yield from _jobs(jobs.filter(state=JobState.QUEUED), "cancelled", "Cancelled before they start")
    yield from _jobs(running, "may_fail", "Running, and will fail if they have to read it again")
    yield from _jobs(
        jobs.exclude(finished_at=None),
        "needs_upload",
        "Can resume or run again only while you have an upload of the same file",
    )


@dependents_of.register
def _of_plan(plan: SavedPlan) -> Iterator[Dependents]:
    yield from _jobs(
        plan.jobs.only("kind", "plan"), "kept", "Kept, with their own copy of the plan"
    )


@dependents_of.register
def _of_target(target: SavedTarget) -> Iterator[Dependents]:
    def holds_it(plan: SavedPlan) -> bool:
        stages = plan.document.get("stages", ())
        return any(stage.get("custom", {}).get("name") == target.name for stage in stages)

    plans = SavedPlan.objects.filter(owner=target.owner_id).select_related("model")
    names = {p.pk: f"{p.name} of {p.model.name}" for p in plans.iterator() if holds_it(p)}
    if names:
        detail = f"Plans that keep their own copy of it: {name_some(list(names.values()))}."
        yield Dependents("plans", "kept", list(names), detail)


@dependents_of.register
def _of_job(job: Job) -> Iterator[Dependents]:
    if submitting.can_resume(job):
        detail = "Its checkpoint is deleted, so it can no longer be resumed."
        yield Dependents("jobs", "cannot_resume", [job.pk], detail)
    yield from _named("artifacts", job.artifacts.all(), "deleted", "Downloads deleted with it")
    served = job.deployments.all()
    yield from _named("deployments", served, "deleted", "Deployments stopped and deleted with it")
    resumed = Job.objects.filter(resumes=job).unfinished()
    yield from _jobs(resumed, "kept", "Continue, with their own copy of its checkpoint")
    replies = Job.objects.filter(owner=job.owner_id, kind="generate", params__partition=job.pk)
    yield from _jobs(replies.only("kind"), "kept", "Its chat's messages stay, in these jobs")
    made = Model.objects.filter(pk=job.new_model_id or 0)
    yield from _named("models", made, "kept", "The model that it made stays")


@dependents_of.register
def _of_deployment(deployment: Deployment) -> Iterator[Dependents]:
    yield from _jobs([deployment.job], "kept", "Its partition stays, and can be served again")


def _jobs(jobs: Iterable[Job], effect: str, words: str) -> Iterator[Dependents]:
    if names := {job.pk: f"job {job.pk} ({job.kind})" for job in jobs}:
        shown = name_some(list(names.values()), quoted=False)
        yield Dependents("jobs", effect, list(names), f"{words}: {shown}.")


def _named(kind: str, rows: Iterable[Any], effect: str, words: str) -> Iterator[Dependents]:
    if names := {row.pk: str(row) for row in rows}:
        yield Dependents(kind, effect, list(names), f"{words}: {name_some(list(names.values()))}.")
