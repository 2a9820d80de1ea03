"""Deleting says beforehand what depends on a thing, and takes nothing else along."""

import keras
import pytest

TABLE = "a,b,kind\n" + "".join(f"{n % 2}.5,0.{n},{'ab'[n % 2]}\n" for n in range(16))
ENDLESS = {"epochs": 100_000, "batch_size": 8}


@pytest.fixture(scope="module")
def user(site):
    return site.client("deleter")


@pytest.fixture
def model(user, tmp_path):
    steps = [keras.Input((2,)), keras.layers.Dense(2, activation="softmax")]
    keras.Sequential(steps).save(tmp_path / "m.keras")
    return user.imported(tmp_path / "m.keras")


def upload(user, name):
    return user.create("datasets/", files={"file": (name, TABLE)})["id"]


def dependents(user, path):
    return {(d["kind"], d["effect"]): d["ids"] for d in user.get(f"{path}dependents/").json()}


def train_an_epoch(user, model, data):
    job = user.start("train", model, {"data": data, **ENDLESS})
    next(event for event in user.events(job) if event.get("series") == "epoch")
    return job


def test_a_checkpoint_outlives_its_data_set_and_its_job(user, stranger, model, cancelling):
    cancelling(user)
    data = upload(user, "first.csv")
    old = train_an_epoch(user, model, data)
    queued = user.start("train", model, {"data": data})
    assert dependents(user, f"datasets/{data}/") == {
        ("jobs", "may_fail"): [old],
        ("jobs", "cancelled"): [queued],
    }
    assert user.delete(f"datasets/{data}/").status_code == 204
    assert (user.job(queued)["state"], user.job(old)["state"]) == ("cancelled", "running")
    user.post(f"jobs/{old}/cancel/")
    user.finished(old, "cancelled")
    for way in ("resume", "rerun"):
        refused = user.post(f"jobs/{old}/{way}/").json()
        assert "'first.csv' was deleted. Upload the same file" in refused["detail"]

    data = upload(user, "again.csv")
    blocker = train_an_epoch(user, model, data)
    resumed = user.create(f"jobs/{old}/resume/")
    assert resumed["params"]["data"] == data
    assert dependents(user, f"jobs/{old}/") == {
        ("jobs", "cannot_resume"): [old],
        ("jobs", "kept"): [resumed["id"]],
    }
    assert user.delete(f"jobs/{old}/").status_code == 204
    assert user.job(resumed["id"])["state"] == "queued"
    user.post(f"jobs/{blocker}/cancel/")
    events = user.events(resumed["id"])
    assert next(event for event in events if event.get("series") == "epoch")["epoch"] > 1

    user.patch(f"models/{model}/", json={"readers": ["stranger"]})
    assert stranger.get(f"models/{model}/dependents/").status_code == 403
    found = dependents(user, f"models/{model}/")
    assert found["jobs", "cancelled"] == [resumed["id"]]
    assert found["jobs", "cannot_resume"] == [blocker]
    assert (len(found["plans", "deleted"]), len(found["users", "loses_access"])) == (4, 1)
    assert user.delete(f"models/{model}/").status_code == 204
    user.finished(resumed["id"], "cancelled")


def test_a_target_names_the_plans_that_hold_a_copy(user, model):
    target = user.create("targets/", name="phone", target="litert")["id"]
    assert dependents(user, f"targets/{target}/") == {}
    plan = user.create("plans/", model=model, targets=["phone"], name="On the phone")["id"]
    (found,) = user.get(f"targets/{target}/dependents/").json()
    assert (found["ids"], found["effect"]) == ([plan], "kept")
    assert "'On the phone of m.keras'" in found["detail"]
    assert dependents(user, f"plans/{plan}/") == {}


def test_a_delete_is_refused_if_more_depends_on_it_than_was_expected(user, model):
    path = f"models/{model}/"
    shown = {"expected": user.get(f"{path}dependents/").json()}
    user.create("plans/", model=model, cuts=[])
    refused = user.request("DELETE", path, json=shown)
    assert (refused.status_code, refused.json()["code"]) == (409, "changed_elsewhere")
    assert user.request("DELETE", path, json={"expected": 1}).status_code == 400
    shown = {"expected": user.get(f"{path}dependents/").json()}
    assert user.request("DELETE", path, json=shown).status_code == 204
