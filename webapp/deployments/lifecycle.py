"""Every change of a deployment. Each is one conditional UPDATE, so that races have one winner."""

from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.shortcuts import get_object_or_404
from django.utils import timezone

from partitioner.errors import StagecutError
from partitioner.operations import serve
from webapp.accounts import limits
from webapp.api.text import readable
from webapp.deployments.models import ACTIVE, Deployment, DeploymentState
from webapp.jobs import abilities
from webapp.jobs.models import BUNDLE_NAME, Job, Worker
from webapp.jobs.submitting import take_turn

# In a row, without its having been ready.
MOST_LOST_ATTEMPTS = 5
_UNCLAIMED = {"worker": "", "front": None, "message": ""}


@transaction.atomic
def create(job: Job, name: str, context: int | None, streams: int | None) -> Deployment:
    take_turn(job.owner_id)
    job = get_object_or_404(Job, pk=job.pk)
    _require_bundle(job)
    deployment = Deployment(
        owner_id=job.owner_id, job=job, name=name, context=context, streams=streams
    )
    serve.Spec(bundle="", context=context, streams=streams).check_load(deployment.manifest)
    if Deployment.objects.filter(owner=job.owner_id, name=name).exists():
        raise StagecutError(
            "name_taken", f"You have a deployment named '{name}'. Choose another name."
        )
    limits.require_deployment_room(job.owner_id)
    needs = {abilities.to_run(stage) for stage in deployment.manifest["stages"]}
    deployment.needs = f",{','.join(sorted(needs))},"
    deployment.save()
    return deployment


def _require_bundle(job: Job) -> None:
    if job.kind != "partition" or not job.artifacts.filter(name=BUNDLE_NAME).exists():
        raise StagecutError(
            "wrong_state",
            "Only a partition that has succeeded, and still has its download, can be served. "
            "Run a partition first.",
        )


@transaction.atomic
def start(deployment: Deployment) -> None:
    """One that runs stays as it is."""
    take_turn(deployment.owner_id)
    if (resting := Deployment.objects.filter(pk=deployment.pk).exclude(state__in=ACTIVE)).exists():
        _require_bundle(deployment.job)
        limits.require_deployment_room(deployment.owner_id)
        resting.update(state=DeploymentState.STARTING, lost_attempts=0, ready_at=None, **_told())


def stop(deployments: QuerySet[Deployment]) -> int:
    """Their workers notice it."""
    going = deployments.exclude(state=DeploymentState.STOPPED)
    return going.update(state=DeploymentState.STOPPED, **_UNCLAIMED, **_told())


def reap() -> None:
    """Free those whose worker is gone, and stop those whose owner is deactivated."""
    active = Deployment.objects.active()
    if (unwanted := active.filter(owner__is_active=False)).exists():
        stop(unwanted)
    detail = "Its worker stopped answering. Check the worker's log and memory."
    for orphan in active.exclude(worker="").exclude(worker__in=Worker.online().values("name")):
        lose(orphan, StagecutError("worker_lost", detail))


def claim(worker: str, offered: Collection[str]) -> Deployment | None:
    """The oldest that nobody runs and that `worker` can, now its own and nobody else's."""
    free = Deployment.objects.active().filter(worker="").select_related("job").order_by("id")
    for missing in set(abilities.ALL) - set(offered):
        free = free.exclude(needs__contains=f",{missing},")
    while found := free.first():
        if _as_seen(found).update(worker=worker, attempt=F("attempt") + 1):
            found.worker, found.attempt = worker, found.attempt + 1
            return found
    return None


def is_held(deployment: Deployment) -> bool:
    return _as_seen(deployment).exists()


def listen(deployment: Deployment, front: dict[str, Any]) -> None:
    _as_seen(deployment).update(front=front)


def report(deployment: Deployment, message: str, error: StagecutError | None = None) -> None:
    """Why it is not ready. An `error` is one that may pass."""
    fields = {"message": readable(message), **_told(error)}
    _as_seen(deployment).update(state=DeploymentState.STARTING, **fields)


def report_ready(deployment: Deployment) -> None:
    deployment.lost_attempts, deployment.ready_at = 0, timezone.now()
    fields = {"lost_attempts": 0, "ready_at": deployment.ready_at, "message": "", **_told()}
    _as_seen(deployment).update(state=DeploymentState.READY, **fields)


def release(deployment: Deployment) -> None:
    """For any worker to claim."""
    _as_seen(deployment).update(state=DeploymentState.STARTING, **_UNCLAIMED, **_told())


def lose(deployment: Deployment, error: StagecutError) -> None:
    """It is started again, unless it seems to be the cause itself."""
    if (lost := deployment.lost_attempts + 1) >= MOST_LOST_ATTEMPTS:
        detail = f"It has ended {lost} times in a row. {error.detail}"
        fail(deployment, StagecutError(error.code, detail, error.data))
    else:
        fields = {"lost_attempts": lost, **_UNCLAIMED, **_told(error)}
        _as_seen(deployment).update(state=DeploymentState.STARTING, **fields)


def fail(deployment: Deployment, error: StagecutError) -> None:
    _as_seen(deployment).update(state=DeploymentState.FAILED, **_UNCLAIMED, **_told(error))


def _as_seen(deployment: Deployment) -> QuerySet[Deployment]:
    seen = {"pk": deployment.pk, "attempt": deployment.attempt, "worker": deployment.worker}
    return Deployment.objects.active().filter(**seen)


def _told(error: StagecutError | None = None) -> dict[str, Any]:
    if error is None:
        return {"error": None, "trace": ""}
    shown = {"code": error.code, "detail": readable(error.detail), "data": {}}
    return {"error": shown, "trace": readable(error.data.get("trace", ""))}
