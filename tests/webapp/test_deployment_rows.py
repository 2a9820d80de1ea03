"""The rules for deployments' rows, without their processes."""

import threading
from datetime import timedelta

import pytest
from django.utils import timezone

from partitioner.errors import StagecutError
from partitioner.execution.bundle.manifest import parse_manifest
from partitioner.execution.headroom import Headroom
from tests.support.inline import refusal
from webapp.accounts import removal
from webapp.accounts.models import Allowance
from webapp.deployments import lifecycle
from webapp.deployments.models import Deployment
from webapp.jobs import abilities
from webapp.jobs.models import BUNDLE_NAME, Job, Worker
from webapp.library import pruning
from webapp.library.models import Model
from worker.deployments import attempt, memory

pytestmark = pytest.mark.django_db
DIED = StagecutError("process_died", "It was killed.")


@pytest.fixture
def partition(api, talker):
    def make(**custom):
        manifest = parse_manifest(talker[1])
        manifest["stages"][1]["custom"] = custom or None
        job = Job.objects.create(
            owner=api.user,
            kind="partition",
            state="succeeded",
            model=Model.objects.create(owner=api.user, name="m"),
            result=manifest,
            finished_at=timezone.now() - timedelta(days=2),
        )
        job.artifacts.create(name=BUNDLE_NAME, sha256="0" * 64, size=1)
        return job

    return make


def deploy(api, job, name="a", **options):
    return api.post("deployments/", job=job.pk, name=name, **options)


def shown(api):
    return api.get("deployments/").json()["results"][0]


def test_what_cannot_be_deployed_is_refused(api, partition):
    job = partition()
    for name in ("", "a/b", "-a", "é", "a" * 64, ".."):
        assert "name" in deploy(api, job, name).json()["fields"]
    assert "streams" in deploy(api, job, streams=65).json()["fields"]
    assert "Unknown" in deploy(api, job, port=1).json()["detail"]
    job.artifacts.all().delete()
    assert refusal(deploy(api, job)) == (409, "wrong_state")


def test_the_limit_counts_those_that_run(api, partition, settings):
    settings.DEPLOYMENT_LIMIT, job = 1, partition()
    first = deploy(api, job).json()["id"]
    assert refusal(deploy(api, job, "b")) == (429, "deployment_limit")
    api.post(f"deployments/{first}/stop/")
    assert deploy(api, job, "b").status_code == 201
    assert refusal(api.post(f"deployments/{first}/start/")) == (429, "deployment_limit")
    Allowance.objects.create(user=api.user, deployments=2)
    assert api.get("account/").json()["deployment_limit"] == 2
    assert api.post(f"deployments/{first}/start/").json()["state"] == "starting"


def test_it_outlives_pruning_and_its_model_and_goes_with_its_job_or_its_user(api, partition):
    job, other, _ = partition(), partition(), partition()
    deploy(api, job)
    deploy(api, other, "b")
    assert pruning.prune(1, dry_run=False)["artifacts"] == 1
    for path, effect in ((f"models/{job.model_id}/", "kept"), (f"jobs/{job.pk}/", "deleted")):
        told = api.get(f"{path}dependents/").json()
        assert [each["effect"] for each in told if each["kind"] == "deployments"] == [effect]
        api.delete(path)
        assert api.get("deployments/", name="a").json()["count"] == (effect == "kept")
    removal.delete_user(api.user)
    assert not Deployment.objects.exists()


def test_only_one_able_worker_gets_it_and_one_that_was_given_up_cannot_write(api, partition):
    deploy(api, partition(name="edge", resource="edge"))
    assert "Waiting for a worker to start" in shown(api)["message"]
    Worker.objects.create(name="w", cores=1, abilities=["onnxruntime"], heartbeat_at=timezone.now())
    assert "Ray cluster" in shown(api)["message"]
    assert lifecycle.claim("w", ["onnxruntime"]) is None
    first = lifecycle.claim("w", abilities.ALL)
    lifecycle.report_ready(first)
    lifecycle.reap()
    assert (shown(api)["state"], lifecycle.claim("other", abilities.ALL)) == ("ready", None)
    Worker.objects.all().delete()
    assert shown(api)["state"] == "starting"
    lifecycle.reap()
    second = lifecycle.claim("w", abilities.ALL)
    lifecycle.fail(first, DIED)
    assert (lifecycle.is_held(first), lifecycle.is_held(second)) == (False, True)
    assert shown(api)["error"]["code"] == "worker_lost"


def test_only_deaths_in_a_row_fail_it(api, partition):
    deploy(api, partition())
    for number in range(8):
        claimed = lifecycle.claim("w", abilities.ALL)
        if number == 3:
            lifecycle.report_ready(claimed)
        lifecycle.lose(claimed, DIED)
    detail = "It has ended 5 times in a row. It was killed."
    assert shown(api)["state"] == "failed"
    assert shown(api)["error"] == {"code": "process_died", "detail": detail, "data": {}}


def test_the_memory_needed_has_the_caches_and_nothing_of_other_machines(partition):
    whole, half = partition().result, partition(name="m", machine_name="m").result
    caches = [whole["tensors"][entry["input"]]["shape"] for entry in whole["state"]]
    a_token = sum(4 * heads * size for _, heads, _, size in caches)
    more = memory.needed_bytes(whole, 100, 3) - memory.needed_bytes(whole, 100, 1)
    assert more == 200 * a_token
    assert memory.needed_bytes(half, 100, 3) - memory.needed_bytes(half, 100, 1) == more / 2


@pytest.mark.django_db(transaction=True)
def test_stages_that_cannot_fit_are_not_started(api, partition, monkeypatch):
    monkeypatch.setattr(attempt, "headroom", lambda: Headroom(2**27))
    monkeypatch.setattr(attempt, "_FREEING_SECONDS", 0)
    deploy(api, partition())
    attempt.Attempt(lifecycle.claim("w", abilities.ALL), threading.Event(), lambda: False).run()
    assert (shown(api)["state"], shown(api)["error"]["code"]) == ("failed", "out_of_memory")
    assert "128 MiB is free. Stop another deployment, lower" in shown(api)["error"]["detail"]
