"""A worker reads data sets. A client may wait for it, as those of the first release do."""

from concurrent.futures import ThreadPoolExecutor

import keras
import pytest

from webapp.jobs.models import Job
from webapp.library import small_data
from webapp.library.models import Dataset

LARGE = "a,b,kind\n" + "".join(f"{n % 2}.5,0.{n},{'ab'[n % 2]}\n" for n in range(50_000))
AMBIGUOUS = "400,410,species\n0.5,0.25,oak\n1.5,0.5,elm\n"


@pytest.fixture(scope="module")
def user(site):
    return site.client("reader-of-data")


def test_a_job_can_follow_an_upload_that_is_still_being_read(user, tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")]).save(tmp_path / "m.h5")
    plan = user.create("plans/", model=user.imported(tmp_path / "m.h5"))["id"]
    made = user.create("datasets/", files={"file": ("large.csv", LARGE)}, wait=False)
    params = {"data": made["id"], "batch_size": 4096}
    training = user.create("jobs/", kind="train", plan=plan, params=params)["id"]
    shown = [event["progress"] for event in user.events(made["job"]) if "progress" in event]
    assert shown == [0, 0.4, 0.8]
    read = user.get(f"datasets/{made['id']}/").json()
    assert (read["state"], read["facts"]["contents"]["rows"]) == ("ready", 50_000)
    assert user.finished(training)["result"]["data"]["rows"] == 50_000


def test_an_unreadable_file_is_kept_only_for_a_client_that_does_not_wait(user):
    files = {"file": ("spectra.csv", AMBIGUOUS)}
    refused = user.post("datasets/", files=files)
    assert (refused.status_code, refused.json()["code"]) == (400, "invalid_data")
    assert user.get("datasets/", params={"name": "spectra.csv"}).json()["results"] == []

    made = user.create("datasets/", files=files, wait=False)
    assert user.finished(made["job"], "failed")["error"]["detail"] == refused.json()["detail"]
    path = f"datasets/{made['id']}/"
    assert user.get(path).json()["state"] == "unread"
    mended = user.patch(path, json={"header": True}).json()
    assert (mended["state"], mended["facts"]["classes"]) == ("ready", ["elm", "oak"])

    again = user.finished(user.create(f"jobs/{made['job']}/rerun/")["id"])
    assert again["params"] == {"data": made["id"], "header": True}

    wrong = {"label_column": "none", "name": mended["name"]}
    assert user.patch(path, json=wrong).status_code == 400
    user.finished(user.patch(path, json={**wrong, "wait": False}).json()["job"], "failed")
    kept = user.get(path).json()
    assert "no column 'none'" in kept["error"]
    assert (kept["state"], kept["label_column"], kept["facts"]) == ("ready", "", mended["facts"])


def test_a_waiting_client_gets_a_large_files_facts_or_error_during_a_benchmark(user, cancelling):
    cancelling(user)
    benchmark = user.start("benchmark", user.imported("sequential"), {"seconds": 600})
    user.until(benchmark, "metric")
    files = {"file": ("larger.csv", LARGE + LARGE.partition("\n")[2])}
    assert user.post("datasets/", files=files, data={"label_column": "c"}).status_code == 400
    made = user.create("datasets/", files=files)
    assert (made["facts"]["contents"]["rows"], made["job"] > benchmark) == (100_000, True)
    assert user.get("datasets/", params={"name": "larger.csv"}).json()["count"] == 1
    assert user.job(benchmark)["state"] == "running"


def test_a_change_that_races_a_delete_is_no_server_error(user):
    for _ in range(10):
        made = user.create("datasets/", files={"file": ("race.csv", AMBIGUOUS)}, header=True)
        path = f"datasets/{made['id']}/"
        with ThreadPoolExecutor(3) as pool:
            bodies = ({"header": True, "wait": wait} for wait in (True, False))
            changes = [pool.submit(user.patch, path, json=body) for body in bodies]
            assert user.delete(path).status_code == 204
        assert {change.result().status_code for change in changes} <= {200, 404}


@pytest.mark.django_db(transaction=True)
def test_without_a_worker_an_upload_is_kept_and_only_its_latest_reading_waits(
    admin_client, settings, tmp_path, monkeypatch
):
    settings.STALE_SECONDS, settings.QUEUE_LIMIT = 0.2, 0
    monkeypatch.setattr(small_data, "MOST_BYTES", 0)
    (tmp_path / "t.csv").write_text(AMBIGUOUS)
    with (tmp_path / "t.csv").open() as file:
        made = admin_client.post("/api/v1/datasets/", {"file": file}).json()
    assert (made["state"], made["facts"]) == ("reading", {})
    path, states = f"/api/v1/datasets/{made['id']}/", Job.objects.values_list("state", flat=True)
    admin_client.patch(path, {"header": True}, "application/json")
    assert list(states.all()) == ["queued", "cancelled"]
    Dataset.objects.update(header=None, facts={"of": "an earlier reading"})
    changed = admin_client.patch(path, {"label_column": "400"}, "application/json").json()
    assert (changed["header"], changed["label_column"]) == (None, "")
    tried = changed["tried_options"]
    assert (tried["header"], tried["label_column"]) == (True, "400")
    admin_client.delete(path)
    assert list(states.all()) == ["cancelled"] * 3
