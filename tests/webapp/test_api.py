"""The API, against a real server and worker."""

import hashlib
import io
import json
import shutil
import zipfile
from pathlib import Path

import httpx
import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support.custom_layers import Forgetful
from tests.support.models import noise
from tests.support.site import PASSWORD, is_alive, wait_for


@pytest.fixture(scope="module")
def model(owner):
    return owner.imported("skip-connection")


@pytest.fixture(scope="module")
def partition(owner, model):
    return owner.finished(
        owner.start("partition", model, cuts=["a", "b"], targets=["tf", "litert", "xla"])
    )


def npz(**arrays):
    packed = io.BytesIO()
    np.savez(packed, **arrays)
    return {"file": ("samples.npz", packed.getvalue())}


def test_markers_open_as_the_first_plan(owner, model):
    first = owner.get("plans/", params={"model": model}).json()["results"][-1]
    assert [stage["nodes"][-1] for stage in first["stages"]] == ["a", "b", "classes"]
    assert owner.get(f"models/{model}/graph/").json()["nodes"][1]["params"] == 320


def test_a_partition_is_verified_and_downloads_as_a_zip(owner, partition):
    assert partition["result"]["verification"]["passed"]
    assert partition["progress"] == 1
    artifact = partition["artifacts"][0]
    content = owner.get(artifact["url"], headers={"Accept": "application/zip"}).content
    assert hashlib.sha256(content).hexdigest() == artifact["sha256"]
    archive = zipfile.ZipFile(io.BytesIO(content))
    assert {"stage_1.keras", "stage_2.tflite", "stage_3.keras", "run.py"} < set(archive.namelist())
    assert json.loads(archive.read("manifest.json")) == partition["result"]


def test_events_are_numbered_and_can_be_resumed(owner, partition):
    events = list(owner.events(partition["id"]))
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [events[0]["type"], events[-1]["type"]] == ["queued", "finished"]
    fractions = [event["progress"] for event in events if event["type"] == "progress"]
    assert len(fractions) > 3
    assert fractions == sorted(fractions)
    assert list(owner.events(partition["id"], after=3)) == events[3:]
    assert list(owner.events(partition["id"], after=len(events))) == []
    assert owner.get(f"jobs/{partition['id']}/events/?after=3").json()["results"] == events[3:]


def test_a_failed_verification_fails_the_job_and_serves_nothing(owner, tmp_path):
    x = keras.Input((4,))
    keras.Model(x, keras.layers.Dense(2)(Forgetful(name="wrong")(x))).save(tmp_path / "m.keras")
    job_id = owner.start("partition", owner.imported(tmp_path / "m.keras"), cuts=["wrong"])
    job = owner.finished(job_id, "failed")
    assert job["error"]["code"] == "verification_failed"
    assert job["artifacts"] == []


def test_users_verify_with_their_own_samples(owner, model):
    dataset = owner.create("datasets/", files=npz(image=noise(3, 28, 28, 1)))["id"]
    job = owner.finished(owner.start("partition", model, {"inputs": dataset}))
    assert job["result"]["verification"]["inputs"] == "given"


def test_cancelling_ends_a_running_jobs_processes_and_drops_a_queued_one(site, owner, model):
    running = owner.start("benchmark", model, {"seconds": 300, "baselines": "unsplit"})
    queued = owner.start("partition", model)
    owner.until(running, "metric")
    processes = site.model_processes()
    assert len(processes) == 3 + 1 + 2  # the stages, the baseline and their drivers
    assert "1 earlier job" in owner.job(queued)["waiting_for"]
    for job_id in (queued, running):
        assert owner.post(f"jobs/{job_id}/cancel/").status_code == 202
        owner.finished(job_id, "cancelled")
    assert not any(map(is_alive, processes))
    assert owner.job(queued)["started_at"] is None


def test_a_killed_stage_fails_the_job_by_name(site, owner, model):
    job_id = owner.start("benchmark", model, {"seconds": 300, "baselines": "unsplit"})
    owner.until(job_id, "metric")
    processes = sorted(site.model_processes(), key=lambda process: process.pid)
    processes[1].kill()
    assert (
        "Stage 2 of the pipeline was ended" in owner.finished(job_id, "failed")["error"]["detail"]
    )
    assert not any(map(is_alive, processes))


def test_a_bad_file_leaves_no_model_and_no_stored_file(site, owner, zoo):
    before = owner.get("models/").json()["count"]
    refused = owner.post("models/", files={"file": ("m.h5", b"<!doctype html><html>")})
    assert (refused.status_code, refused.json()["code"]) == (400, "unsupported_file")
    half = zoo("fc").source.path.read_bytes()[:9000]
    job = owner.finished(
        owner.create("models/", files={"file": ("m.keras", half)})["job"], "failed"
    )
    assert (
        "'m.keras' looks like a zip archive or .keras file, but it is truncated"
        in job["error"]["detail"]
    )
    assert owner.get("models/").json()["count"] == before
    wait_for(lambda: not list(site.folder.rglob(hashlib.sha256(half).hexdigest())), 10)


def test_an_open_shape_is_asked_for_and_then_used(owner, tmp_path):
    x = keras.Input((None, None, 3), name="image")
    keras.Model(x, keras.layers.Conv2D(2, 3)(x)).save(tmp_path / "m.keras")
    model = owner.imported(tmp_path / "m.keras")
    job = {"kind": "partition", "plan": owner.create("plans/", model=model)["id"]}
    assert owner.post("jobs/", json=job).json()["code"] == "shape_needed"
    again = owner.post(f"models/{model}/import/", json={"input_shapes": {"image": [1, 9, 9, 3]}})
    owner.finished(again.json()["job"])
    owner.finished(owner.create("jobs/", **job)["id"])


def test_an_architecture_is_uploaded_with_its_weights(owner, tmp_path):
    original = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    original.save_weights(tmp_path / "m.weights.h5")
    files = {
        "file": ("m.json", original.to_json()),
        "weights": ("w", (tmp_path / "m.weights.h5").read_bytes()),
    }
    assert owner.finished(owner.create("models/", files=files)["job"])["result"]["runnable"]


@pytest.mark.parametrize(("width", "ending"), [(3, "succeeded"), (3, "cancelled"), (4, "failed")])
def test_weights_keep_a_waiting_shape_if_its_import_succeeds(site, owner, tmp_path, width, ending):
    original = keras.Sequential([keras.Input((None, 3), name="steps"), keras.layers.Dense(2)])
    original.save_weights(tmp_path / "m.weights.h5")
    (tmp_path / "m.json").write_text(original.to_json())
    path, shapes = f"models/{owner.imported(tmp_path / 'm.json')}/", {"steps": [1, 9, width]}
    weights = ("w", (tmp_path / "m.weights.h5").read_bytes())
    with site.holding_jobs():
        shaping = owner.post(f"{path}import/", json={"input_shapes": shapes}).json()["job"]
        weighting = owner.post(f"{path}import/", files={"weights": weights}).json()["job"]
        if ending == "cancelled":
            owner.post(f"jobs/{shaping}/cancel/")
            owner.finished(shaping, ending)
    owner.finished(shaping, ending)
    owner.finished(weighting)
    model = owner.get(path).json()
    options = {"input_shapes": shapes} if ending == "succeeded" else {}
    assert (model["options"], model["facts"]["runnable"]) == (options, True)


def test_a_signature_that_needs_a_shape_is_the_one_that_gets_it(owner, tmp_path):
    def signature(operation):
        series = tf.TensorSpec((None, None, 2), name="series")
        return tf.function(lambda series: {"y": operation(series)}).get_concrete_function(series)

    signatures = {
        "serving_default": signature(tf.nn.relu),
        "windows": signature(lambda series: tf.reshape(series, (-1, 50, 2))),
    }
    tf.saved_model.save(tf.Module(), tmp_path / "m", signatures)
    archive = Path(shutil.make_archive(tmp_path / "m", "zip", tmp_path / "m"))
    made = owner.post(f"models/{owner.imported(archive)}/import/", json={"signature": "windows"})
    owner.finished(made.json()["job"], "failed")
    path, shapes = f"models/{made.json()['id']}/", {"series": [1, 50, 2]}
    owner.finished(owner.post(f"{path}import/", json={"input_shapes": shapes}).json()["job"])
    assert owner.get(path).json()["options"] == {"signature": "windows", "input_shapes": shapes}


def test_a_model_gets_other_weights_only_if_they_fit(site, owner, tmp_path):
    def weights_of(units):
        model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(units)])
        model.save_weights(tmp_path / "m.weights.h5")
        return model.to_json(), (tmp_path / "m.weights.h5").read_bytes()

    def offer(weights, state):
        answer = owner.post(f"{path}import/", files={"weights": ("w", weights)})
        owner.finished(answer.json()["job"], state)
        return owner.get(path).json()

    def is_stored(weights):
        return any(site.data.rglob(hashlib.sha256(weights).hexdigest()))

    (architecture, first), (_, second), (_, wrong) = map(weights_of, (2, 2, 3))
    made = owner.create(
        "models/", files={"file": ("m.json", architecture), "weights": ("w", first)}
    )
    owner.finished(made["job"])
    path = f"models/{made['id']}/"
    seen = owner.get(path).json()["reading"]
    plan = owner.create("plans/", model=made["id"])["id"]
    job = {"kind": "partition", "plan": plan, "reading": seen}

    assert offer(wrong, "failed")["reading"] == seen
    owner.finished(owner.create("jobs/", **job)["id"])
    assert offer(second, "succeeded")["size"] == len(architecture) + len(second)
    refused = owner.post("jobs/", json=job)
    assert (refused.status_code, refused.json()["code"]) == (409, "model_changed")
    assert list(map(is_stored, (first, second, wrong))) == [False, True, False]


@pytest.mark.parametrize(
    ("path", "body", "code", "advice"),
    [
        ("models/", {"zoo": "lenet"}, "unknown_model", "lenet5"),
        ("models/", {}, "invalid_request", "either"),
        ("plans/", {"cuts": ["nope"]}, "unknown_node", "'nope'"),
        ("plans/", {"stages": [{"nodes": ["a"]}]}, "invalid_plan", "No stage holds"),
        ("plans/", {"cuts": ["a"], "targets": ["gpu"]}, "unknown_target", "'litert'"),
        ("jobs/", {"kind": "dance"}, "invalid_request", "kind"),
        (
            "jobs/",
            {"kind": "benchmark", "params": {"batchsize": 2}},
            "invalid_request",
            "batch_size",
        ),
        ("jobs/", {"kind": "benchmark", "params": {"seconds": -1}}, "invalid_parameter", "seconds"),
    ],
)
def test_bad_requests_have_a_code_and_advice(owner, model, partition, path, body, code, advice):
    parent = {"plans/": {"model": model}, "jobs/": {"plan": partition["plan"]}}.get(path, {})
    before = owner.get(path).json()["count"]
    response = owner.post(path, json={**parent, **body})
    assert (response.status_code, response.json()["code"]) == (400, code)
    assert advice in response.json()["detail"]
    assert owner.get(path).json()["count"] == before


def test_a_stranger_finds_nothing(owner, stranger, model, partition):
    job, plan = partition["id"], partition["plan"]
    dataset = owner.create("datasets/", files=npz(x=noise(1)))["id"]
    own_model = stranger.imported("fc")
    own_plan = stranger.create("plans/", model=own_model)["id"]
    objects = (f"models/{model}/", f"plans/{plan}/", f"datasets/{dataset}/")
    attempts = [
        *(
            stranger.request(method, path)
            for path in objects
            for method in ("GET", "PATCH", "DELETE")
        ),
        *(
            stranger.get(path)
            for path in (f"models/{model}/graph/", f"jobs/{job}/", f"jobs/{job}/events/")
        ),
        stranger.get(partition["artifacts"][0]["url"]),
        *(stranger.post(f"models/{model}/{action}/", json={}) for action in ("estimate", "import")),
        stranger.post(f"jobs/{job}/cancel/"),
        stranger.post("plans/", json={"model": model}),
        stranger.post("jobs/", json={"kind": "partition", "plan": plan}),
        stranger.post(
            "jobs/", json={"kind": "partition", "plan": own_plan, "params": {"inputs": dataset}}
        ),
    ]
    assert {response.status_code for response in attempts} == {404}
    assert [row["id"] for row in stranger.get("models/").json()["results"]] == [own_model]
    assert stranger.get("jobs/", params={"model": model}).json()["results"] == []
    with pytest.raises(InvalidStatus):
        list(stranger.events(job))


def test_without_signing_in_there_is_nothing(site, owner, model, partition):
    with httpx.Client(base_url=site.url, trust_env=False) as anonymous:
        for path in ("/api/v1/models/", partition["artifacts"][0]["url"]):
            assert anonymous.get(path).status_code == 401
        for path in ("/", f"/models/{model}/", f"/jobs/{partition['id']}/", "/admin/"):
            assert "login" in anonymous.get(path).headers["location"]
    with pytest.raises(InvalidStatus):
        connect(owner.socket_url.format(partition["id"], 0), proxy=None).close()


def test_a_cookie_opens_a_socket_only_from_the_sites_own_pages(site, owner, partition):
    with httpx.Client(base_url=site.url, trust_env=False) as browser:
        csrf = browser.get("/accounts/login/").cookies["stagecut_csrf"]
        browser.post(
            "/accounts/login/",
            data={"username": "admin", "password": PASSWORD, "csrfmiddlewaretoken": csrf},
        )
        assert "skip-connection" in browser.get("/admin/jobs/job/?state=succeeded").text
        assert "finished" in browser.get(f"/admin/jobs/job/{partition['id']}/change/").text
        cookie = {"Cookie": f"stagecut_session={browser.cookies['stagecut_session']}"}
    url = owner.socket_url.format(partition["id"], 0)
    with connect(url, additional_headers=cookie, origin=site.url, proxy=None) as socket:
        assert json.loads(socket.recv())["seq"] == 1
    with pytest.raises(InvalidStatus):
        connect(url, additional_headers=cookie, origin="http://127.0.0.1:1", proxy=None).close()


def test_a_token_is_shown_once_and_can_be_revoked(owner):
    token = owner.create("tokens/", name="script")
    headers = {"Authorization": f"Bearer {token['secret']}"}
    assert owner.get(f"tokens/{token['id']}/", headers=headers).json()["secret"] is None
    owner.delete(f"tokens/{token['id']}/")
    assert owner.get("models/", headers=headers).status_code == 401


def test_a_job_keeps_its_plan_and_outlives_its_model(owner):
    model = owner.imported("fc")
    job = owner.job(owner.start("partition", model, cuts=["flatten"]))
    owner.patch(f"plans/{job['plan']}/", json={"cuts": []}).raise_for_status()
    assert len(owner.finished(job["id"])["result"]["stages"]) == 2
    assert owner.delete(f"models/{model}/").status_code == 204
    assert owner.get(owner.job(job["id"])["artifacts"][0]["url"]).status_code == 200


def test_the_web_process_never_loads_tensorflow(site, partition):
    for process in (psutil.Process(site.process.pid), site.worker()):
        assert not [m.path for m in process.memory_maps() if "tensorflow" in m.path]
