"""The one place where a claimed job runs and ends."""

import errno
import logging
import shutil
import threading
import traceback
from pathlib import Path

from django.conf import settings
from django.db import transaction

from partitioner.errors import StagecutError
from webapp import storage
from webapp.jobs import lifecycle
from webapp.jobs.models import Artifact, Job, JobState
from webapp.library.cleanup import release
from worker.context import Context, Outcome
from worker.kinds import KINDS
from worker.progress import JobProgress, StoppedError

logger = logging.getLogger(__name__)


def run_job(job: Job, stopping: threading.Event) -> None:
    progress = JobProgress(job, stopping)
    # One folder for all attempts, so that the last one clears up after any that was killed.
    job_folder: Path = settings.DATA_DIR / "tmp" / f"job-{job.pk}"
    try:
        folder = job_folder / str(job.attempt)
        folder.mkdir(parents=True, exist_ok=True)
        with progress.sharing_cores():
            _succeed(job, KINDS[job.kind](Context(job, progress, folder)))
    except StoppedError:
        job.cancel_requested = Job.objects.filter(pk=job.pk, cancel_requested=True).exists()
        lifecycle.requeue(job, "The job's worker was stopped")
    except StagecutError as error:
        lifecycle.finish(job, JobState.FAILED, error=error)
    except Exception as error:
        logger.exception("Job %s failed unexpectedly", job.pk)
        lifecycle.finish(job, JobState.FAILED, error=_unexpected(error))
    finally:
        taken_over = Job.objects.filter(pk=job.pk, attempt__gt=job.attempt).exists()
        shutil.rmtree(folder if taken_over else job_folder, ignore_errors=True)


def _succeed(job: Job, outcome: Outcome) -> None:
    artifacts = [
        Artifact(job=job, name=name, size=path.stat().st_size, sha256=storage.store_path(path))
        for name, path in outcome.artifacts.items()
    ]
    with transaction.atomic():
        won = lifecycle.finish(job, JobState.SUCCEEDED, result=outcome.result, artifacts=artifacts)
        if won and outcome.on_success:
            outcome.on_success()
    release(artifact.sha256 for artifact in artifacts)


def _unexpected(error: Exception) -> StagecutError:
    data = {"trace": traceback.format_exc()}
    if getattr(error, "errno", None) == errno.ENOSPC:
        return StagecutError(
            "disk_full", "The disk is full. Free some space and run it again.", data
        )
    detail = "Stagecut itself failed. An administrator can read the trace in the job history."
    return StagecutError("internal_error", detail, data)
