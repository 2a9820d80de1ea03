import asyncio

import pytest
from asgiref.sync import async_to_sync

from webapp.jobs.models import Event, Job, JobState
from webapp.jobs.tailer import Tailer


@pytest.mark.django_db(transaction=True)
def test_more_jobs_are_followed_than_one_query_can_name(django_user_model):
    owner = django_user_model.objects.create(username="u")
    jobs = Job.objects.bulk_create(
        Job(owner=owner, kind="partition", state=JobState.SUCCEEDED, last_seq=1)
        for _ in range(1100)
    )
    Event.objects.bulk_create(
        Event(job=job, seq=1, type="finished", data={"job": job.pk}) for job in jobs
    )
    tailer = Tailer()

    async def heard(job):
        return [message["job"] async for message in tailer.follow(job.pk, 0)]

    async def follow_all():
        return await asyncio.wait_for(asyncio.gather(*map(heard, jobs)), 30)

    assert async_to_sync(follow_all)() == [[job.pk] for job in jobs]
