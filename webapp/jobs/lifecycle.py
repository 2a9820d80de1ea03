"""Every change of a job's state. Each is one conditional UPDATE, so that races have one winner."""

import math
import shutil
import zipfile
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone

from partitioner.errors import StagecutError
from partitioner.formats.sidecars import TOKENIZER_NAME
from partitioner.training import checkpoints
from webapp.api.text import readable
from webapp.jobs import abilities, broker
from webapp.jobs.models import UNFINISHED, Artifact, Event, Job, JobState, stale_before
from webapp.jobs.setup import samples_name_now
from webapp.library.cleanup import release
from webapp.library.models import Model, ModelState
from webapp.library.options import merged_options
from webapp.library.reading import reading_for
from webapp.storage import checkpoint_folder, scratch_folder


@transaction.atomic
def enqueue(**fields: Any) -> Job:
    job: Job = Job.objects.create(**fields)
    _record(job, _as_seen(job), "queued", {})
    transaction.on_commit(lambda: broker.wake(job.queue))
    return job


def require_deletable(job: Job) -> None:
    if job.state in UNFINISHED:
        raise StagecutError("wrong_state", "The job has not finished. Cancel it first.")


def claimable(queue: str, offered: Collection[str], worker: str = "") -> QuerySet[Job]:
    jobs = Job.objects.filter(state=JobState.QUEUED, queue=queue).order_by("id")
    # A job gets the shapes and weights that were sent before it.
    imports = Job.objects.filter(kind="import").unfinished()
    jobs = jobs.filter(~Exists(imports.filter(model=OuterRef("model"), pk__lt=OuterRef("pk"))))
    if queue == broker.CHAT_QUEUE:
        # The worker that has its bundle open gets two heartbeats to take it.
        lately = timezone.now() - timedelta(seconds=2 * settings.HEARTBEAT_SECONDS)
        jobs = jobs.filter(Q(worker__in=("", worker)) | Q(created_at__lt=lately))
    for missing in set(abilities.ALL) - set(offered):
        jobs = jobs.exclude(needs__contains=f",{missing},")
    return jobs


def claim(queue: str, worker: str, offered: Collection[str] = abilities.ALL) -> Job | None:
    """The oldest queued job that `worker` can do, now running there and nowhere else."""
    while job := claimable(queue, offered, worker).select_related("model").first():
        now = timezone.now()
        running = {"state": JobState.RUNNING, "attempt": job.attempt + 1, "worker": worker}
        running |= {**reading_for(job), "samples_name": samples_name_now(job)}
        timing = {
            "heartbeat_at": now,
            "started_at": job.started_at or now,
            "paused_seconds": job.paused_until(now),
        }
        if _record(
            job, _as_seen(job), "started", {"attempt": job.attempt + 1}, **running, **timing
        ):
            # Not read again: by now a later attempt might hold the row.
            for name, value in {**running, **timing}.items():
                setattr(job, name, value)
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
    now = timezone.now()
    fields: dict[str, Any] = {"state": state, "finished_at": now, "message": ""}
    fields["paused_seconds"] = job.paused_until(now)
    fields["result"] = _storable(result)
    offered, fields["new_weights"] = job.new_weights, ""
    if state == JobState.SUCCEEDED:
        fields["progress"] = 1.0
        # Lists leave results out, and must still show that a figure cannot be trusted.
        if isinstance(result, dict) and result.get("warning"):
            fields["message"] = fields["result"]["warning"]
    if error is not None:
        data = _storable(error.data)
        fields["trace"] = data.pop("trace", "")
        fields["error"] = {"code": error.code, "detail": _storable(error.detail), "data": data}
    brief = error and {"code": error.code, "detail": error.detail}
    if not _record(job, _as_seen(job), "finished", {"state": state, "error": brief}, **fields):
        return False
    Artifact.objects.bulk_create(artifacts)
    transaction.on_commit(lambda: release([offered]))
    if state != JobState.SUCCEEDED:
        # A worker that was killed has left it behind.
        transaction.on_commit(lambda: shutil.rmtree(scratch_folder(job.pk), ignore_errors=True))
    if job.kind == "import" and state != JobState.SUCCEEDED:
        _abandon_import(job, error)
    return True


def is_mendable(error: StagecutError) -> bool:
    """Whether a failed import asks for input shapes, or for a file."""
    return "inputs" in error.data or error.code == "weights_needed"


def _abandon_import(job: Job, error: StagecutError | None) -> None:
    """A model that was never read leaves only its job behind, unless an answer would mend it."""
    unread = Model.objects.filter(pk=job.model_id or 0).exclude(state=ModelState.READY)
    if (model := unread.first()) is None or "shapes_needed" in model.facts:
        return
    # The answer is for the same signature and outputs.
    options = merged_options(model, job.params)
    facts: dict[str, Any]
    if error is not None and "inputs" in error.data:
        options.pop("input_shapes", None)
        facts = {"shapes_needed": error.data["inputs"]}
    elif error is not None and is_mendable(error) and _takes_files(model):
        facts = {"files_needed": _storable(error.detail)}
    else:
        unread.filter(state=ModelState.IMPORTING).delete()
        return
    sent = job.artifacts.filter(name=TOKENIZER_NAME).values_list("sha256", flat=True).first()
    tokenizer = sent or model.tokenizer
    unread.update(state=ModelState.NEEDS_INPUT, facts=facts, options=options, tokenizer=tokenizer)


def _takes_files(model: Model) -> bool:
    """A file that is put beside a zip does not get into it."""
    if model.hub or model.server_path or model.file:
        return False
    files = [part.file for part in model.parts.all()[:2]]
    return not (len(files) == 1 and zipfile.is_zipfile(files[0]))


def cancel(job: Job) -> None:
    """A queued job ends here. A running one is ended by its runner, which watches the flag."""
    Job.objects.filter(pk=job.pk).unfinished().update(cancel_requested=True)
    job.refresh_from_db()
    if job.state == JobState.QUEUED:
        finish(job, JobState.CANCELLED)


def requeue(job: Job, reason: str, *, lost: bool = True) -> None:
    """Only `lost` attempts are counted, since the job itself may be what ends its workers."""
    lost_attempts = job.lost_attempts + lost
    if Job.objects.filter(pk=job.pk, cancel_requested=True).exists():
        finish(job, JobState.CANCELLED)
    elif lost_attempts >= settings.MAX_ATTEMPTS:
        has_checkpoint = checkpoints.exists(checkpoint_folder(job.pk))
        remedy = "resume it, which keeps its progress" if has_checkpoint else "run it again"
        detail = (
            f"{reason}, {lost_attempts} times. Check the worker's log and memory, then {remedy}."
        )
        finish(job, JobState.FAILED, error=StagecutError("worker_lost", detail))
    else:
        data = {"message": f"{reason}, so the job is queued again."}
        fields = {"progress": 0, "message": "", "lost_attempts": lost_attempts}
        last_sign = {} if lost else {"heartbeat_at": timezone.now()}
        _record(job, _as_seen(job), "queued", data, state=JobState.QUEUED, **fields, **last_sign)


def reap(dead_workers: Collection[str] = ()) -> None:
    lost = Q(heartbeat_at__lt=stale_before()) | Q(worker__in=dead_workers)
    for job in Job.objects.filter(lost, state=JobState.RUNNING):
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
        return readable(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
