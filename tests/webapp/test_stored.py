"""What another machine or another version has stored."""

import hashlib
import json
import os
import threading
from dataclasses import asdict, replace
from unittest.mock import patch

import keras
import pytest
from django.core.files.base import ContentFile

import partitioner
from partitioner.graph.graph import Blocker
from partitioner.plan import profiles
from partitioner.plan.profiles import Profile
from tests.support.graphs import graph_of
from webapp import storage
from webapp.jobs import lifecycle, submitting
from webapp.library.models import Model
from worker.kinds import importing
from worker.runner import run_job

pytestmark = pytest.mark.django_db
GRAPH = graph_of({"x": "", "a": "x", "b": "a", "c": "b"})
XEON, EPYC = "model name\t: Worker  Xeon", "model name\t: Worker EPYC"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path))


@pytest.fixture
def model(client, django_user_model):
    user = django_user_model.objects.create(username="u")
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return Model.objects.create(
        owner=user, name="m", **importing.graph_fields(partitioner.Model(None, GRAPH))
    )


def post(client, path, **body):
    return client.post(f"/api/v1/{path}", body, "application/json")


def on(processor):
    return patch.object(profiles, "own_processor", return_value=processor)


def keep(processor, target, seconds, at):
    with on(processor):
        profiles.keep(GRAPH, target, 1, False, Profile(seconds))
        os.utime(profiles.path_of(GRAPH, target, 1, False), (at, at))


def estimate(client, model, **body):
    return post(client, f"models/{model.pk}/estimate/", node_times=True, **body).json()


def test_the_web_server_estimates_and_plans_with_a_workers_profile(client, model):
    assert estimate(client, model)["profiled_on"] is None
    keep(XEON, "tf", [1, 1, 8], at=1)
    found = estimate(client, model, stage_count=2)
    assert found["node_ms"] == {"x": 0, "a": 1000, "b": 1000, "c": 8000}
    assert found["basis"] == "estimated from a profile measured on Worker Xeon"
    assert found["plan"]["stages"][1]["nodes"] == ["c"]
    keep(XEON, "tf", [8, 1, 1], at=2)
    plan = post(client, "plans/", model=model.pk, stage_count=2).json()
    assert plan["stages"][1]["nodes"] == ["b", "c"]


def test_a_worker_or_command_takes_no_other_processors_profile():
    keep(XEON, "tf", [1, 1, 1], at=1)
    for processor, is_found in ((XEON, True), (EPYC, False)):
        with on(processor):
            assert bool(profiles.find(GRAPH, "tf", 1, False)) == is_found


def test_of_several_processors_the_one_with_all_targets_and_then_the_latest_counts(client, model):
    keep(XEON, "tf", [1, 1, 1], at=1)
    keep(XEON, "litert", [2, 2, 2], at=1)
    keep(EPYC, "tf", [3, 3, 3], at=2)
    both = estimate(client, model, cuts=["a"], targets=["tf", "litert"])
    assert (both["profiled_on"], both["node_ms"]["a"]) == ("Worker Xeon", 1000)
    alone = estimate(client, model, targets=["tf"])
    assert (alone["profiled_on"], alone["node_ms"]["a"]) == ("Worker EPYC", 3000)


def test_a_profile_of_the_first_release_is_found_once_its_worker_has_started(
    client, model, tmp_path
):
    name = hashlib.sha256(repr([1, GRAPH.digest, "tf", 1, False, XEON]).encode()).hexdigest()
    (tmp_path / "profiles").mkdir()
    (tmp_path / f"profiles/{name}.json").write_text(json.dumps(asdict(Profile([5, 5, 5]))))
    with on(XEON):
        profiles.register_processor()
    assert estimate(client, model)["node_ms"]["a"] == 5000


def test_a_graph_of_another_version_is_refused_until_it_is_imported_again(client, model, tmp_path):
    layers = [keras.layers.Dense(4, name=name) for name in "abc"]
    keras.Sequential([keras.Input((4,), name="x"), *layers]).save(tmp_path / "m.keras")
    plan = post(client, "plans/", model=model.pk, cuts=["a"]).json()["id"]
    model.file = storage.store_path(tmp_path / "m.keras")
    model.graph_file = storage.store(ContentFile(b'{"version": 99}'))
    model.save()

    def answers():
        job = {"kind": "partition", "plan": plan}
        return [
            client.get(f"/api/v1/models/{model.pk}/graph/"),
            post(client, f"models/{model.pk}/estimate/"),
            post(client, "plans/", model=model.pk),
            client.patch(f"/api/v1/plans/{plan}/", {"name": "n"}, "application/json"),
            post(client, "jobs/command/", **job),
        ]

    for answer in answers():
        assert 400 <= answer.status_code < 500
        assert answer.json()["code"] == "unsupported_version"
        assert "import the model again" in answer.json()["detail"]
    assert client.get(f"/models/{model.pk}/").status_code == 200
    assert post(client, f"models/{model.pk}/import/").status_code == 202
    run_job(lifecycle.claim("imports", "w"), threading.Event(), lambda: False)
    assert [answer.status_code for answer in answers()] == [200, 200, 201, 200, 200]


def test_a_plan_of_another_version_is_not_written_over(client, model):
    plan = post(client, "plans/", model=model.pk, cuts=["a"]).json()
    later = {"version": 99, "stages": plan["stages"]}
    model.plans.update(document=later)
    answer = client.patch(f"/api/v1/plans/{plan['id']}/", {"name": "n"}, "application/json")
    assert answer.json()["code"] == "unsupported_version"
    assert model.plans.get().document == later


def test_a_blocked_model_is_planned_where_it_can_be_and_else_told_its_blocker(client, model):
    blocked = replace(GRAPH, blockers=(Blocker("forbidden_op", "A table.", ("a",)),))
    Model.objects.update(**importing.graph_fields(partitioner.Model(None, blocked)))
    assert len(post(client, "plans/", model=model.pk, stage_count=3).json()["stages"]) == 3
    for body in ({"stage_count": 4}, {"cuts": ["c"]}):
        assert post(client, "plans/", model=model.pk, **body).json()["code"] == "forbidden_op"


def test_a_job_is_shown_while_its_model_is_deleted(client, model, monkeypatch):
    """A failed import takes its model along, perhaps just as a client asks for its state."""
    job = submitting.submit(model, "import", {}, "api")
    monkeypatch.setattr(submitting, "can_resume", lambda _: not Model.objects.all().delete())
    assert client.get(f"/api/v1/jobs/{job.pk}/").status_code == 200
