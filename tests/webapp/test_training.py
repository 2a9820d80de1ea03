import keras
import numpy as np
import pytest

from tests.support.site import is_alive

CSV = "Flowers\n\nid;kind;length;width\n" + "".join(
    f"row{n};{'rose' if n % 2 else 'iris'};{n % 2},5;0,{n}\n" for n in range(40)
)


@pytest.fixture(scope="module")
def model(owner, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.keras"
    steps = [keras.layers.Dense(8, name="cut"), keras.layers.Dense(2, activation="softmax")]
    keras.Sequential([keras.Input((2,)), *steps]).save(path)
    return owner.imported(path)


@pytest.fixture(scope="module")
def flowers(owner):
    files = {"file": ("flowers.csv", CSV.encode("utf-8-sig"))}
    return owner.create("datasets/", files=files, label_column="kind", ignore_columns=["id"])


def weights_of(owner, job, path):
    path.write_bytes(owner.get(job["artifacts"][0]["url"]).content)
    return keras.saving.load_model(path).get_weights()


def test_an_upload_has_a_preview(flowers):
    assert flowers["facts"]["classes"] == ["iris", "rose"]
    assert flowers["facts"]["preview"]["rows"][1] == ["rose", "1,5", "0,1"]


def test_a_killed_stage_is_named_and_the_job_resumes_to_the_same_model(
    site, owner, model, flowers, tmp_path
):
    params = {"data": flowers["id"], "epochs": 40, "batch_size": 8, "learning_rate": 0.01}
    whole = owner.finished(owner.start("train", model, params, cuts=["cut"]))
    assert whole["result"]["history"]["accuracy"][-1] == 1
    (plan,) = owner.get("plans/", params={"model": whole["new_model"]}).json()["results"]
    assert plan["stages"] == owner.get(f"plans/{whole['plan']}/").json()["stages"]
    assert owner.post(f"jobs/{whole['id']}/resume/").status_code == 409
    shared = (site.data / "cache").glob("models/own/*/graph-*")
    assert not list(shared), "The trained model was cached outside its account."

    job_id = owner.start("train", model, {**params, "epochs": 100_000}, cuts=["cut"])
    next(event for event in owner.events(job_id) if event.get("series") == "epoch")
    processes = sorted(site.model_processes(), key=lambda process: process.pid)
    processes[1].kill()
    failed = owner.finished(job_id, "failed")
    assert "Stage 2 was ended by SIGKILL" in failed["error"]["detail"]
    assert not any(map(is_alive, processes))
    assert failed["resumable"]
    resumed = owner.finished(owner.create(f"jobs/{job_id}/resume/", epochs=40)["id"])
    assert any("Resuming" in note for note in resumed["result"]["notes"])
    pairs = (weights_of(owner, job, tmp_path / "m.keras") for job in (whole, resumed))
    for first, second in zip(*pairs, strict=True):
        np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("params", "targets", "advice"),
    [
        ({"data": "synthetic"}, ["litert"], "cannot train"),
        ({"data": "mnist"}, ["tf"], "has (28, 28)"),
        ({"data": "../data.csv"}, ["tf"], "uploaded data set's id"),
        ({"data": "synthetic", "loss": "msee"}, ["tf"], "no loss 'msee'"),
        ({"data": "synthetic", "recompute": [3]}, ["tf"], "from 1 to 1"),
        (
            {"label_column": "width", "ignore_columns": ["id", "kind"]},
            ["tf"],
            "shape (2), and 'x' has (1)",
        ),
    ],
)
def test_mismatches_are_refused_before_a_job_exists(owner, model, flowers, params, targets, advice):
    plan = owner.create("plans/", model=model, targets=targets)["id"]
    body = {"kind": "train", "plan": plan, "params": {"data": flowers["id"], **params}}
    response = owner.post("jobs/", json=body)
    assert response.status_code == 400
    assert advice in response.json()["detail"]
