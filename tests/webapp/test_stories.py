"""One call, repeated, takes a trained model of the zoo to its story's plan."""

import pytest

from partitioner.formats.zoo import MODELS
from partitioner.formats.zoo.trained import PICTURES
from tests.support.inline import refusal
from tests.support.model_files import with_data_file
from webapp.jobs.models import Job
from webapp.library.models import Model
from webapp.plans.models import SavedPlan, SavedTarget

pytestmark = pytest.mark.django_db(transaction=True)
ENCODER = "all-MiniLM-L6-v2"


def start(api, name="fashion-cnn", **story):
    """Twice, as a second tab would."""
    first, second = (api.post("zoo/start/", name=name, **story).json() for _ in range(2))
    assert first == second
    return first


def test_a_story_reuses_what_it_made_and_overwrites_nothing_of_the_users(api):
    own = api.post("targets/", name="A (256 kB)", target="tf").json()
    assert start(api, story="two-machines")["job"] == api.work()["id"]
    cancelled = start(api, story="two-machines")
    api.post(f"jobs/{cancelled['job']}/cancel/")
    searching = start(api, story="two-machines")
    assert (searching["is_done"], searching["job"]) == (False, api.work("compute")["id"])
    done = start(api, story="two-machines")
    assert (done["is_done"], done["job"]) == (True, searching["job"])

    plan = api.get(f"plans/{done['plan']}/").json()
    names = [stage["custom"]["name"] for stage in plan["stages"]]
    assert names == ["A (256 kB) (2)", "B (256 kB)"]
    assert (plan["name"], plan["outdated_targets"]) == ("Two machines", [])
    assert api.get(f"targets/{own['id']}/").json() == own
    route = f"models/{done['model']}/estimate/"
    whole = api.post(route, cuts=[], targets=names[:1]).json()
    split = api.post(route, stages=plan["stages"]).json()
    assert [stage["fits"] for stage in whole["stages"] + split["stages"]] == [False, True, True]

    api.client.patch(f"/api/v1/plans/{plan['id']}/", {"cuts": []}, "application/json")
    again = SavedPlan.objects.get(pk=start(api, story="two-machines")["plan"])
    assert (again.name, again.document["stages"]) == ("Two machines (2)", plan["stages"])
    assert len(SavedPlan.objects.get(pk=plan["id"]).document["stages"]) == 1
    assert (Model.objects.count(), SavedTarget.objects.count(), Job.objects.count()) == (1, 3, 3)

    model = api.get(f"models/{done['model']}/").json()
    command = api.post("jobs/command/", kind="profile", plan=plan["id"]).json()["command"]
    assert (model["untrained"], "--weights" in command) == (False, False)
    assert start(api) == {"model": model["id"], "job": None, "plan": None, "is_done": True}


def test_a_failed_import_leaves_nothing_and_a_copy_needs_no_hub(
    api, mock_hub, tmp_path, monkeypatch
):
    start(api, ENCODER, story="two-machines")
    assert api.work()["error"]["code"] == "hub_not_found"
    assert (Model.objects.count(), SavedTarget.objects.count()) == (0, 0)

    mock_hub.add(f"Xenova/{ENCODER}", with_data_file(tmp_path / "repo/model.onnx").parent)
    started = start(api, ENCODER)
    assert api.work()["error"] is None
    monkeypatch.setenv("STAGECUT_HUB", "0")
    assert start(api, ENCODER) == {**started, "job": None, "is_done": True}
    assert refusal(api.post("zoo/start/", name="resnet-50")) == (400, "hub_disabled")
    offered = {
        m["name"]: (m["imported"], bool(m["obstacle"])) for m in api.get("zoo/trained/").json()
    }
    assert (offered[ENCODER], offered["resnet-50"]) == ((started["model"], False), (None, True))

    Model.objects.update(hub=f"Xenova/{ENCODER}@{'0' * 40}:onnx/model_quantized.onnx")
    assert refusal(api.post("zoo/start/", name=ENCODER)) == (400, "hub_disabled")


def test_the_zoo_serves_its_pictures_and_refuses_what_it_lacks(api):
    assert [entry["name"] for entry in api.get("zoo/").json()["results"]] == list(MODELS)
    addresses = [url for model in api.get("zoo/trained/").json() for url in model["pictures"]]
    sent = [api.client.get(url).content for url in addresses]
    assert sent == [file.read_bytes() for file in PICTURES.values()]
    assert refusal(api.get("zoo/pictures/fashion-cnn.keras/")) == (404, "not_found")
    assert refusal(api.post("zoo/start/", name="lenet5")) == (400, "invalid_request")
    unknown = api.post("zoo/start/", name="fashion-cnn", story="three-machines")
    assert "'two-machines'" in unknown.json()["detail"]
    assert Model.objects.count() == 0
