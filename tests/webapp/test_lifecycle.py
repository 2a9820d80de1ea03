import shutil
import threading
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from partitioner.errors import StagecutError
from webapp import storage
from webapp.jobs import lifecycle, submitting
from webapp.jobs.models import Job, JobState, Worker
from webapp.jobs.serializers import JobSerializer
from webapp.library.models import Dataset, Model
from webapp.plans.models import SavedPlan
from worker import kinds
from worker.runner import run_job

pytestmark = pytest.mark.django_db


@pytest.fixture
def job(django_user_model):
    model = Model.objects.create(owner=django_user_model.objects.create(username="u"), name="m")
    return submitting.submit(model, "partition", {}, "api")


def lose_worker():
    Job.objects.update(heartbeat_at=timezone.now() - timedelta(hours=1))
    lifecycle.reap()


def test_a_job_is_claimed_once_and_only_from_its_queue(job):
    assert lifecycle.claim("imports", "a") is None
    assert lifecycle.claim("compute", "a").pk == job.pk
    assert lifecycle.claim("compute", "b") is None


def test_a_worker_that_was_given_up_can_no_longer_write(job):
    lost = lifecycle.claim("compute", "a")
    lifecycle.reap()
    assert not lifecycle.should_stop(lost)
    lose_worker()
    current = lifecycle.claim("compute", "b")
    assert lifecycle.should_stop(lost)
    assert not lifecycle.report(lost, "notice", {})
    assert not lifecycle.finish(lost, JobState.SUCCEEDED)
    assert lifecycle.finish(current, JobState.SUCCEEDED, result={"loss": float("nan")})
    assert Job.objects.get().result == {"loss": None}
    assert [event.type for event in job.events.all()] == ["queued", "started"] * 2 + ["finished"]


@pytest.mark.parametrize(("cancelled", "state"), [(True, "cancelled"), (False, "failed")])
def test_a_cancelled_job_that_fails_before_it_notices_is_cancelled(
    job, monkeypatch, cancelled, state
):
    def lose_files(_context):
        if cancelled:
            lifecycle.cancel(job)
        raise StagecutError("process_failed", "The checkpoint's folder is gone.")

    monkeypatch.setattr(kinds, "run", lose_files)
    run_job(lifecycle.claim("compute", "a"), threading.Event(), lambda: False)
    assert Job.objects.get().state == state


def test_a_job_that_is_cancelled_before_its_work_does_none(job, monkeypatch):
    monkeypatch.setattr(kinds, "run", lambda _: pytest.fail("It has run."))
    claimed = lifecycle.claim("compute", "a")
    lifecycle.cancel(job)
    run_job(claimed, threading.Event(), lambda: False)
    assert Job.objects.get().state == JobState.CANCELLED


def test_requeueing_is_bounded(job, settings):
    for _ in range(settings.MAX_ATTEMPTS):
        assert lifecycle.claim("compute", "a")
        lose_worker()
    assert Job.objects.get().error["code"] == "worker_lost"


def test_a_cancelled_job_is_not_run_again(job):
    lifecycle.cancel(lifecycle.claim("compute", "a"))
    lose_worker()
    assert Job.objects.get().state == JobState.CANCELLED


def test_migrations_and_the_api_schema_are_complete(tmp_path):
    call_command("makemigrations", check=True, dry_run=True)
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")
    assert "/api/v1/jobs/{id}/cancel/" in (tmp_path / "schema.yaml").read_text()


def test_a_job_waits_for_a_worker_that_can_run_it(job):
    Job.objects.all().delete()
    plan = {"stages": [{"nodes": [], "target": "tf-gpu"}]}
    needy = submitting.submit(job.model, "benchmark", {}, "api", plan_document=plan)
    Worker.objects.create(name="a", cores=1, abilities=["tf"], heartbeat_at=timezone.now())
    assert "a worker that can run 'tf-gpu'" in JobSerializer().get_waiting_for(needy)
    assert lifecycle.claim("compute", "a", ["tf"]) is None
    assert lifecycle.claim("compute", "b", ["tf", "tf-gpu"]).pk == needy.pk


@pytest.mark.parametrize("path", ["/api/v1/jobs/", "/api/v1/models/", "/admin/jobs/job/"])
def test_lists_take_as_many_queries_for_many_rows_as_for_one(admin_client, admin_user, path):
    counts = []
    for more in (1, 30):
        for _ in range(more):
            submitting.submit(Model.objects.create(owner=admin_user, name="m"), "import", {}, "api")
        with CaptureQueriesContext(connection) as queries:
            assert admin_client.get(path).status_code == 200
        counts.append(len(queries))
    assert counts[0] == counts[1]


def test_clean_stops_use_no_attempt_and_the_advice_keeps_a_checkpoint(job, settings):
    for _ in range(2 * settings.MAX_ATTEMPTS):
        lifecycle.requeue(lifecycle.claim("compute", "a"), "Stopped", lost=False)
    storage.checkpoint_folder(job.pk).mkdir(parents=True, exist_ok=True)
    (storage.checkpoint_folder(job.pk) / "checkpoint.json").touch()
    for _ in range(settings.MAX_ATTEMPTS):
        assert lifecycle.claim("compute", "a")
        lose_worker()
    shutil.rmtree(storage.checkpoint_folder(job.pk))
    assert "3 times. Check the worker's log and memory, then resume it" in str(
        Job.objects.get().error
    )


@pytest.mark.parametrize(("ending", "seconds"), [("cancelled", 10), ("succeeded", 17)])
def test_the_duration_counts_every_attempt_and_no_pause(job, monkeypatch, ending, seconds):
    start = timezone.now()

    def at(second):
        monkeypatch.setattr(timezone, "now", lambda: start + timedelta(seconds=second))

    at(0)
    first = lifecycle.claim("compute", "a")
    at(10)
    lifecycle.requeue(first, "Stopped", lost=False)
    at(100)
    assert Job.objects.get().seconds == 10
    if ending == "cancelled":
        lifecycle.cancel(job)
    else:
        second = lifecycle.claim("compute", "a")
        at(107)
        lifecycle.finish(second, JobState.SUCCEEDED)
    at(1000)
    assert (Job.objects.get().seconds, Job.objects.get().started_at) == (seconds, start)


def test_a_job_waits_for_an_earlier_import_of_its_model(job):
    reading = submitting.submit(job.model, "import", {}, "api")
    later = submitting.submit(job.model, "benchmark", {}, "api")
    assert (lifecycle.claim("compute", "a"), lifecycle.claim("compute", "a")) == (job, None)
    lifecycle.cancel(reading)
    assert lifecycle.claim("compute", "a") == later


def test_a_job_that_runs_again_says_if_it_waits_for_an_import(job):
    def notices():
        events = submitting.rerun(job, "api").events.filter(type="notice")
        return [event.data["message"] for event in events]

    assert notices() == []
    submitting.submit(job.model, "import", {}, "api")
    (notice,) = notices()
    assert f"may have other input shapes or weights than in job {job.pk}" in notice


def test_an_import_runs_again_without_undoing_later_shapes(job):
    first = submitting.submit(job.model, "import", {}, "api")
    with pytest.raises(StagecutError, match="is being imported"):
        submitting.rerun(first, "api")
    lifecycle.finish(lifecycle.claim("imports", "a"), JobState.SUCCEEDED)
    kept, cancelled = ({"input_shapes": {"x": [1, size]}} for size in (8, 9))
    submitting.submit(job.model, "import", kept, "api")
    lifecycle.finish(lifecycle.claim("imports", "a"), JobState.SUCCEEDED)
    Model.objects.update(options=kept, state="ready")
    last = submitting.submit(job.model, "import", cancelled, "api")
    lifecycle.cancel(last)
    for earlier, params in ((first, kept), (last, cancelled)):
        again = submitting.rerun(earlier, "api")
        assert again.params == params
        lifecycle.cancel(again)


def test_an_old_reading_does_not_run_again_over_a_newer_one(job):
    data = Dataset.objects.create(owner=job.owner, name="t.csv", file="ab" * 32, size=1)
    old = submitting.read_dataset(data, {"label_column": "y"}, "api")
    new = submitting.read_dataset(data, {"label_column": "z"}, "api")
    with pytest.raises(StagecutError, match="is being read"):
        submitting.rerun(old, "api")
    assert Job.objects.get(pk=new.pk).state == JobState.QUEUED
    lifecycle.cancel(new)
    notice = submitting.rerun(old, "api").events.get(type="notice")
    assert "with its options of today" in notice.data["message"]


def test_a_job_that_runs_again_says_what_has_changed_since(job):
    data = Dataset.objects.create(owner=job.owner, name="t.csv", file="ab" * 32, size=1)
    plan = SavedPlan.objects.create(owner=job.owner, model=job.model, document={"stages": []})
    fields = {"plan": plan, "plan_document": plan.document}
    first = submitting.submit(job.model, "partition", {"inputs": data.pk}, "api", **fields)
    assert not submitting.rerun(first, "api").events.filter(type="notice")
    SavedPlan.objects.update(document={})
    Dataset.objects.update(label_column="z")
    of_plan, of_data = submitting.rerun(first, "api").events.filter(type="notice")
    assert "The plan has changed" in of_plan.data["message"]
    assert "options have changed" in of_data.data["message"]


def test_an_upgrade_gives_waiting_jobs_their_checkpoint_and_their_data_files(job):
    migration = import_module("webapp.jobs.migrations.0002_attempts_and_data_files")
    data = Dataset.objects.create(owner=job.owner, name="t.csv", file="ab" * 32, size=1)
    waiting = submitting.submit(job.model, "train", {"data": data.pk}, "api", resumes=job)
    Job.objects.update(data_files={})
    source, target = storage.checkpoint_folder(job.pk), storage.checkpoint_folder(waiting.pk)
    source.mkdir(parents=True, exist_ok=True)
    (source / "checkpoint.json").write_text("{}")
    migration.remember_data_files(apps, None)
    migration.hand_over_checkpoints(apps, None)
    shutil.rmtree(source)
    assert (target / "checkpoint.json").read_text() == "{}"
    shutil.rmtree(target)
    waiting.refresh_from_db()
    assert waiting.data_files == {str(data.pk): {"name": "t.csv", "sha256": data.file}}


def test_staff_who_may_only_view_jobs_cannot_rerun_or_cancel_them(client, job):
    viewer = User.objects.create(username="viewer", is_staff=True)
    client.force_login(viewer, "django.contrib.auth.backends.ModelBackend")
    path = f"/admin/jobs/job/{job.pk}"
    assert client.get(f"{path}/document/log.json").status_code == 403
    viewer.user_permissions.add(Permission.objects.get(codename="view_job"))
    assert client.get(f"{path}/document/log.json").status_code == 200
    page = client.get(f"{path}/change/")
    assert (page.status_code, "Rerun" in page.text) == (200, False)
    assert [client.post(f"{path}/{verb}/").status_code for verb in ("rerun", "cancel")] == [403] * 2
