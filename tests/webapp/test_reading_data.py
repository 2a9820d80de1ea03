"""A worker reads data sets. A client may wait for it, as those of the first release do."""

import keras
import pytest

from webapp.jobs.models import Job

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

    assert user.patch(path, json={"label_column": "none", "name": "new"}).status_code == 400
    assert user.get(path).json() | {"job": mended["job"]} == mended
    again = user.finished(user.create(f"jobs/{made['job']}/rerun/")["id"])
    assert again["params"] == {"data": made["id"], "header": True}


@pytest.mark.django_db(transaction=True)
def test_without_a_worker_an_upload_is_kept_and_only_its_latest_reading_waits(
    admin_client, settings, tmp_path
):
    settings.STALE_SECONDS = 0.2
    (tmp_path / "t.csv").write_text(AMBIGUOUS)
    with (tmp_path / "t.csv").open() as file:
        made = admin_client.post("/api/v1/datasets/", {"file": file}).json()
    assert (made["state"], made["facts"]) == ("reading", {})
    path, states = f"/api/v1/datasets/{made['id']}/", Job.objects.values_list("state", flat=True)
    admin_client.patch(path, {"header": True}, "application/json")
    assert list(states.all()) == ["queued", "cancelled"]
    admin_client.delete(path)
    assert list(states.all()) == ["cancelled", "cancelled"]
