"""Every change of a job's state. Each is one conditional UPDATE, so that races have one winner."""

import math
from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from django.utils import timezone

from partitioner.errors import StagecutError
from partitioner.training import checkpoints
from webapp.jobs import broker
from webapp.jobs.models import Artifact, Event, Job, JobState, stale_before
from webapp.library.models import Model, ModelState
from webapp.storage import checkpoint_folder


@transaction.atomic
def submit(model: Model, kind: str, params: dict[str, Any], trigger: str, **fields: Any) -> Job:
    job = Job.objects.create(
        owner_id=model.owner_id,
        kind=kind,
        queue=broker.IMPORT_QUEUE if kind == "import" else broker.COMPUTE_QUEUE,
        trigger=trigger,
        model=model,
        model_name=model.name,
        params=params,
        **fields,
    )
    _record(job, _as_seen(job), "queued", {})
    transaction.on_commit(lambda: broker.wake(job.queue))
    return job


def can_resume(job: Job) -> bool:
    stopped = job.state in (JobState.FAILED, JobState.CANCELLED)
    return stopped and job.model_id is not None and checkpoints.exists(checkpoint_folder(job.pk))


def resume(job: Job, changes: dict[str, Any], trigger: str) -> Job:
    """A new job that goes on from this one's last checkpoint."""
    if job.model is None or not can_resume(job):
        raise StagecutError(
            "no_checkpoint",
            "Only a training job that failed or was cancelled after a checkpoint can be resumed, "
            "while its model exists. Start a new job.",
        )
    same = {"plan": job.plan, "plan_document": job.plan_document, "resumes": job}
    return submit(job.model, job.kind, {**job.params, **changes}, trigger, **same)


def claim(queue: str, worker: str) -> Job | None:
    """The oldest queued job, now running on `worker` and on no other."""
    while job := Job.objects.filter(state=JobState.QUEUED, queue=queue).order_by("id").first():
        now = timezone.now()
        running = {"state": JobState.RUNNING, "attempt": job.attempt + 1, "worker": worker}
        timing = {"heartbeat_at": now, "started_at": now}
        if _record(
            job, _as_seen(job), "started", {"attempt": job.attempt + 1}, **running, **timing
        ):
            job.refresh_from_db()
            return job
    return None


def report(job: Job, event_type: str, data: dict[str, Any]) -> bool:
    """Add an event, unless this attempt has lost the job."""
    shown = data if event_type == "progress" else {}
    return _record(job, _as_seen(job), event_type, data, **_storable(shown))


def should_stop(job: Job) -> bool:
    return not _as_seen(job).filter(cancel_requested=False).exists()


def beat(worker: str, job_ids: Sequence[int]) -> None:
    running = Job.objects.filter(pk__in=job_ids, state=JobState.RUNNING, worker=worker)
    running.update(heartbeat_at=timezone.now())


@transaction.atomic
def finish(
    job: Job,
    state: JobState,
    *,
    result: Any = None,
    error: StagecutError | None = None,
    artifacts: Sequence[Artifact] = (),
) -> bool:
    """Returns False, and changes nothing, if the job has moved on since it was read."""
    fields: dict[str, Any] = {"state": state, "finished_at": timezone.now(), "message": ""}
    fields["result"] = _storable(result)
    if state == JobState.SUCCEEDED:
        fields["progress"] = 1.0
    if error is not None:
        data = _storable(error.data)
        fields["trace"] = data.pop("trace", "")
        fields["error"] = {"code": error.code, "detail": _storable(error.detail), "data": data}
    brief = error and {"code": error.code, "detail": error.detail}
    if not _record(job, _as_seen(job), "finished", {"state": state, "error": brief}, **fields):
        return False
    Artifact.objects.bulk_create(artifacts)
    if job.kind == "import" and state != JobState.SUCCEEDED:
        _abandon_import(job, error)
    return True


def _abandon_import(job: Job, error: StagecutError | None) -> None:
    """A model that was never read leaves only its job behind, unless an answer would mend it."""
    unread = Model.objects.filter(pk=job.model_id or 0, state=ModelState.IMPORTING)
    if error is not None and error.code == "shape_needed":
        unread.update(state=ModelState.NEEDS_INPUT, facts={"shapes_needed": error.data["inputs"]})
    else:
        unread.delete()


def cancel(job: Job) -> None:
    """A queued job ends here. A running one is ended by its runner, which watches the flag."""
    Job.objects.filter(pk=job.pk).unfinished().update(cancel_requested=True)
    job.refresh_from_db()
    if job.state == JobState.QUEUED:
        finish(job, JobState.CANCELLED)


def requeue(job: Job, reason: str) -> None:
    if job.cancel_requested:
        finish(job, JobState.CANCELLED)
    elif job.attempt >= settings.MAX_ATTEMPTS:
        detail = (
            f"{reason}, {job.attempt} times. Check the worker's log and memory, then run it again."
        )
        finish(job, JobState.FAILED, error=StagecutError("worker_lost", detail))
    else:
        data = {"message": f"{reason}, so the job is queued again."}
        _record(job, _as_seen(job), "queued", data, state=JobState.QUEUED, progress=0, message="")


def reap() -> None:
    for job in Job.objects.filter(state=JobState.RUNNING, heartbeat_at__lt=stale_before()):
        requeue(job, "The job's worker stopped answering")


def _as_seen(job: Job) -> QuerySet[Job]:
    return Job.objects.filter(pk=job.pk, state=job.state, attempt=job.attempt)


@transaction.atomic
def _record(
    job: Job, row: QuerySet[Job], event_type: str, data: dict[str, Any], **fields: Any
) -> bool:
    # The update locks the row until commit, so a job's events become visible in order.
    if not row.update(last_seq=F("last_seq") + 1, **fields):
        return False
    seq = Job.objects.values_list("last_seq", flat=True).get(pk=job.pk)
    Event.objects.create(job=job, seq=seq, type=event_type, data=_storable(data))
    return True


def _storable(value: Any) -> Any:
    """JSON has no NaN or infinity, and PostgreSQL no NUL character."""
    if isinstance(value, dict):
        return {_storable(key): _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_storable(item) for item in value]
    if isinstance(value, str):
        return value.replace("\0", "\ufffd").encode(errors="replace").decode()
    return None if isinstance(value, float) and not math.isfinite(value) else value
