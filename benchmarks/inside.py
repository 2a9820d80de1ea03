"""The parts of the serving benchmark that need the site's database."""

import json
import time

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from webapp.jobs import lifecycle
from webapp.jobs.models import Job, JobState


def emit_events(count: int, per_second: int) -> None:
    """Through the calls that a worker makes, on a job that no worker holds."""
    job = Job.objects.create(owner=User.objects.get(), kind="benchmark", state=JobState.RUNNING)
    print(job.pk, flush=True)
    input()
    start = time.monotonic()
    for number in range(count):
        time.sleep(max(0, start + number / per_second - time.monotonic()))
        lifecycle.report(job, "metric", {"sent": time.monotonic()})
    lifecycle.finish(job, JobState.SUCCEEDED)


def count_queries(totals: list[int]) -> None:
    user, client, counts = User.objects.get(), Client(HTTP_HOST="localhost"), []
    client.force_login(user)
    for total in totals:
        missing = range(total - Job.objects.count())
        Job.objects.bulk_create(Job(owner=user, kind="train", state="failed") for _ in missing)
        with CaptureQueriesContext(connection) as queries:
            for path in ("/api/v1/jobs/", "/api/v1/models/", "/admin/jobs/job/"):
                assert client.get(path).status_code == 200
        counts.append(len(queries))
    print(json.dumps(counts))
