"""The one place where a claimed job runs and ends."""

import logging
import shutil
import threading
import traceback
from collections.abc import Callable
from contextlib import nullcontext

from django.db import InterfaceError, OperationalError, connection, transaction

from partitioner.errors import StagecutError, disk_full, is_disk_full
from partitioner.execution.reuse import upkeep
from partitioner.formats.base import Holder
from webapp import storage
from webapp.jobs import lifecycle
from webapp.jobs.models import Job, JobState, Segment
from webapp.library.cleanup import release
from webapp.library.models import Dataset
from worker import kinds
from worker.artifacts import prepare
from worker.context import Context, Outcome
from worker.progress import JobProgress, StoppedError

logger = logging.getLogger(__name__)
_DATABASE_LOST = (OperationalError, InterfaceError)


def run_job(job: Job, stopping: threading.Event, was_cut_off: Callable[[], bool]) -> None:
    about = {"job": job.pk, "kind": job.kind, "attempt": job.attempt}
    logger.info("Job %s started", job.pk, extra=about)
    model_id, data_sets = job.model_id, set[int]()
    try:
        data_sets = _data_sets(job)
        _attempt(job, JobProgress(job, stopping))
    except Exception as error:
        # A service manager signals a job's processes together with its worker.
        if isinstance(error, StoppedError) or stopping.is_set():
            lifecycle.requeue(job, "The job's worker was stopped", lost=False)
        elif was_cut_off() or (isinstance(error, _DATABASE_LOST) and not is_disk_full(error)):
            connection.close()
            lifecycle.requeue(job, "The job's worker lost touch with the database")
        elif lifecycle.should_stop(job):
            # Deleting a model cancels its jobs, and may take their files before they notice.
            lifecycle.finish(job, JobState.CANCELLED)
        else:
            lifecycle.finish(job, JobState.FAILED, error=_explained(job, error))
    row = Job.objects.filter(pk=job.pk)
    if not row.exclude(model=None).exists():
        # It may have written a last checkpoint after its model or its owner was deleted.
        shutil.rmtree(storage.checkpoint_folder(job.pk), ignore_errors=True)
        if model_id:
            upkeep.forget(Holder(job.owner_id, model_id))
    if data_sets and data_sets - _data_sets(job):  # deleted while the job may have used it
        upkeep.forget_samples(job.owner_id)
    state = row.values_list("state", flat=True).first()
    logger.info("Job %s is %s", job.pk, state, extra={**about, "state": state})


def _data_sets(job: Job) -> set[int]:
    return set(Dataset.objects.filter(owner=job.owner_id).values_list("pk", flat=True))


def _attempt(job: Job, progress: JobProgress) -> None:
    # One folder for all attempts, so that the last one clears up after any that was killed.
    job_folder = storage.scratch_folder(job.pk)
    folder = job_folder / str(job.attempt)
    try:
        for earlier in range(job.attempt):
            shutil.rmtree(job_folder / str(earlier), ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        # A client may be waiting for its upload to be read, and must not wait for a measurement.
        with nullcontext() if job.kind == "read_data" else progress.sharing_cores():
            # A job that the cache answers starts no child, so it would not look again.
            if lifecycle.should_stop(job):
                raise StoppedError
            _succeed(job, kinds.run(Context(job, progress, folder)), progress)
    finally:
        # First of all, since a full disk must have room again before the failure can be recorded.
        shutil.rmtree(folder, ignore_errors=True)
        if not Job.objects.filter(pk=job.pk, attempt__gt=job.attempt).exists():
            shutil.rmtree(job_folder, ignore_errors=True)


def _succeed(job: Job, outcome: Outcome, progress: JobProgress) -> None:
    prepared = [prepare(job, name, path, progress) for name, path in outcome.artifacts.items()]
    try:
        for each in prepared:
            each.link_in()
        with transaction.atomic():
            artifacts = [each.artifact for each in prepared]
            state = JobState.CANCELLED if outcome.is_cancelled else JobState.SUCCEEDED
            if not lifecycle.finish(job, state, result=outcome.result, artifacts=artifacts):
                return
            Segment.objects.bulk_create(segment for each in prepared for segment in each.segments)
            if outcome.on_success:
                outcome.on_success()
        for each in prepared:
            each.link_in()
    finally:
        release(digest for each in prepared for digest in each.files)


def _explained(job: Job, error: Exception) -> StagecutError:
    if isinstance(error, StagecutError):
        return error
    if is_disk_full(error):
        return disk_full()
    logger.exception("Job %s failed unexpectedly", job.pk, extra={"job": job.pk})
    detail = "Stagecut itself failed. An administrator can read the trace in the job history."
    return StagecutError("internal_error", detail, {"trace": traceback.format_exc()})
