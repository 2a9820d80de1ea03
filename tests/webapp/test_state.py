"""State through the API: a user's pairs, and decoders that were imported without their caches."""

import io
import json

import numpy as np
from django.core.files.base import ContentFile
from django.core.files.uploadedfile import SimpleUploadedFile

from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from tests.decoders import write_decoder
from tests.streams import FRAMES, STATE, fed_back_by_hand, write_filter
from webapp import storage
from webapp.jobs.models import Job
from webapp.library.models import Model


def result_of(api, answer):
    assert answer.status_code == 201, answer.json()
    job = api.work(Job.objects.get(pk=answer.json()["id"]).queue)
    assert job["error"] is None
    return job["result"]


def frames_file():
    saved = io.BytesIO()
    np.savez(saved, x=FRAMES)
    return {"file": SimpleUploadedFile("frames.npz", saved.getvalue())}


def test_a_pair_outlasts_samples_and_reaches_jobs(api, tmp_path):
    path = write_filter(tmp_path)
    form = {"file": SimpleUploadedFile("m.onnx", path.read_bytes()), "state": json.dumps(STATE)}
    pk = api.imported(api.client.post("/api/v1/models/", form))["id"]
    again = f"models/{pk}/import/"
    assert api.post(again, state=["memory"]).status_code == 400
    api.post(again, state={"memory": "nothing"})
    assert api.work()["error"]["code"] == "invalid_state"

    data = api.client.post("/api/v1/datasets/", frames_file()).json()
    if data["state"] == "reading":
        api.work()
    model = api.imported(api.post(again, inputs=data["id"]))
    assert (model["options"]["state"], model["facts"]["states"]) == (STATE, 1)
    job = {"kind": "partition", "plan": api.post("plans/", model=pk, cuts=["cell"]).json()["id"]}
    assert "--state memory=kept" in api.post("jobs/command/", **job).json()["command"]
    partition = api.post("jobs/", **job)
    assert result_of(api, partition)["state"][0]["input"] == "memory"

    tried = api.client.post(f"/api/v1/jobs/{partition.json()['id']}/try/", frames_file())
    result = result_of(api, tried)
    for answer in (result, result["unsplit"]):
        (output,) = answer["outputs"]
        expected = fed_back_by_hand(path).ravel()[:8]
        np.testing.assert_allclose(output["first_values"], expected, atol=1e-6)

    model = api.imported(api.post(again, state={}, inputs=None))
    assert ("state" in model["options"], model["facts"]["states"]) == (False, 0)


def test_an_earlier_import_works_as_it_did_until_it_is_read_again(api, tmp_path):
    path = write_decoder(tmp_path / "model", fused=False, layers=2) / "model.onnx"
    pk = api.imported(api.send({"model.onnx": path.read_bytes()}))["id"]
    old = open_model(Source(path, "model.onnx", finds_caches=False)).graph.to_dict()
    for key in ("state", "state_groups", "generates"):
        del old[key]
    Model.objects.update(graph_file=storage.store(ContentFile(json.dumps(old).encode())))
    ways = (["layers.0.out"], ["layers.1.scores"], ["layers.0.attention", "layers.1.k_all"])
    ways += (["layers.1.scores", "layers.1.shares"],)
    plans = [api.post("plans/", model=pk, cuts=cuts).json() for cuts in ways]

    manifest = result_of(api, api.post("jobs/", kind="partition", plan=plans[1]["id"]))
    assert manifest["stages"][0]["nodes"][-1] == "layers.1.scores"
    assert not {"state", "generation"} & manifest.keys()

    model = api.imported(api.post(f"models/{pk}/import/"))
    assert model["facts"]["generates"]
    events = Job.objects.get(pk=model["job"]).events.values_list("data", flat=True)
    assert sum("In the plan 'Plan" in json.dumps(data) for data in events) == 3
    kept, *moved = (api.get(f"plans/{plan['id']}/").json() for plan in plans)
    assert kept == plans[0]
    again = api.post("plans/", model=pk, cuts=ways[1]).json()
    assert again["stages"] == moved[0]["stages"]
    assert "a cut never parts a cache" in again["notes"][0]
    for plan in moved:
        assert (plan["revision"], plan["stages"][-2]["nodes"][-1]) == (2, "layers.1.attention")
    assert "generation" in result_of(api, api.post("jobs/", kind="partition", plan=moved[2]["id"]))
