"""For a request whose answer is a job's work."""

import time

from django.conf import settings
from django.db import connection

from partitioner.errors import StagecutError
from webapp.jobs.models import Job, JobState, Worker

_POLL_SECONDS = 0.1


def wait_for(job: Job) -> None:
    """Until it ends, with its error if it fails, or until no worker has been seen for a while."""
    worker_seen_at = time.monotonic()
    while time.monotonic() - worker_seen_at < settings.STALE_SECONDS:
        row = Job.objects.filter(pk=job.pk).values_list("state", "error").first()
        state, error = row or (JobState.CANCELLED, None)
        if state == JobState.SUCCEEDED:
            return
        if error is not None:
            raise StagecutError(error["code"], error["detail"], error["data"])
        if state == JobState.CANCELLED:
            raise StagecutError("wrong_state", f"Job {job.pk} was cancelled. Send this again.")
        if Worker.online().exists():
            worker_seen_at = time.monotonic()
        # Waiting requests must not use up the pool.
        connection.close()
        time.sleep(_POLL_SECONDS)
