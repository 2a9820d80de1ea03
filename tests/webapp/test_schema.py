"""The OpenAPI schema holds for real answers, and for those to generated requests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import keras
import pytest
from jsonschema import Draft202012Validator

from partitioner.operations import JOBS
from tests.support.site import ROOT, Site
from tests.support.talking import messages, partitioned

QUICK = {
    "partition": {},
    "benchmark": {"seconds": 0.2, "baselines": "unsplit", "sweep": [2]},
    "train": {"data": "synthetic", "batch_size": 256, "no_shuffle": True, "recompute": [1]},
    "federate": {"data": "synthetic", "rounds": 1, "clients": 2, "workers": 1},
    "profile": {},
    "autosplit": {"targets": [{"target": "tf"}, "tf,slowdown=2"]},
    "offload": {"accelerator": "litert", "min_segment": 1},
    "slice": {"node": "first"},
}


@pytest.fixture(scope="module")
def schema(owner):
    return owner.get(owner.base_url.join("/api/schema/?format=json")).json()


@pytest.fixture(scope="module")
def faults(schema):
    """Gives what is wrong with a value, by a part of the schema or by a component's name."""

    def find(value, described):
        if isinstance(described, str):
            described = {"$ref": f"#/components/schemas/{described}"}
        validator = Draft202012Validator({**described, "components": schema["components"]})
        return list(validator.iter_errors(value))

    return find


@pytest.fixture(scope="module")
def call(schema, owner, faults):
    """Makes a call, holds its answer against what the schema says of it, and gives the answer."""

    def checked(method, route, pk=None, **request):
        answer = owner.request(method, route.format(id=pk), **request)
        described = schema["paths"][f"/api/v1/{route}"][method]["responses"]
        status = str(answer.status_code) if answer.is_success else "4XX"
        body = described[status]["content"]["application/json"]["schema"]
        for fault in faults(answer.json(), body):
            raise fault
        return answer.json()

    return checked


@pytest.fixture(scope="module")
def plan(owner, tmp_path_factory):
    layers = [keras.layers.Dense(4, name="first"), keras.layers.Dense(2, activation="softmax")]
    path = tmp_path_factory.mktemp("schema") / "tiny.keras"
    keras.Sequential([keras.Input((3,)), *layers]).save(path)
    return owner.create("plans/", model=owner.imported(path), cuts=["first"])


@pytest.mark.parametrize("kind", JOBS)
def test_a_finished_job_and_its_events_are_as_described(kind, owner, plan, call, faults):
    request = {"kind": kind, "plan": plan["id"], "params": QUICK[kind]}
    assert faults(request, "NewJobRequest") == []
    started = call("post", "jobs/", json=request)
    owner.finished(started["id"])
    job = call("get", "jobs/{id}/", started["id"])
    assert call("get", "jobs/{id}/events/", job["id"], params={"page_size": 500})["count"] > 2
    assert faults({**job, "result": {}}, "Job")


def test_a_reply_and_its_events_are_as_described(site, owner, talker, call, faults):
    request = {"messages": messages("Hi"), "max_tokens": 3, "stop": ["."]}
    assert faults(request, "ChatRequest") == []
    with partitioned(site, owner, talker[0]) as partition:
        job = owner.finished(
            call("post", "jobs/{id}/generate/", partition["id"], json=request)["id"]
        )
    call("get", "jobs/{id}/", job["id"])
    assert "text" in {
        each["type"] for each in call("get", "jobs/{id}/events/", job["id"])["results"]
    }


def test_a_model_its_graph_and_its_estimates_are_as_described(plan, call):
    model = call("get", "models/{id}/", plan["model"])
    assert call("get", "jobs/{id}/", model["job"])["result"]["nodes"] == 3
    assert len(call("get", "models/{id}/graph/", model["id"])["nodes"]) == 3
    assert call("get", "models/{id}/outline/", model["id"])["order"] == [0, 1, 2]
    draft = {"cuts": ["first"], "targets": ["tf,slowdown=2"], "node_times": True}
    for training in (False, True):
        estimate = call(
            "post", "models/{id}/estimate/", model["id"], json=draft | {"training": training}
        )
        assert ("client" in estimate) == training
    assert len(call("post", "models/{id}/cuts/", model["id"], json={})["cuts"]) == 1


def test_a_plan_is_as_described_when_made_read_and_changed(plan, call):
    made = call("post", "plans/", json={"model": plan["model"], "cuts": ["first"]})
    assert call("get", "plans/{id}/", made["id"]) == made
    assert len(made["stages"]) == 2
    assert len(call("patch", "plans/{id}/", made["id"], json={"cuts": []})["stages"]) == 1


@pytest.mark.parametrize(("label", "state"), [("kind", "succeeded"), ("absent", "failed")])
def test_a_data_set_and_its_reading_are_as_described(label, state, owner, call):
    upload = {"file": ("described.csv", "a,b,kind\n0.5,0.25,oak\n1.5,0.5,elm\n")}
    made = call("post", "datasets/", files=upload, data={"wait": False, "label_column": label})
    owner.finished(made["job"], state)
    call("get", "jobs/{id}/", made["job"])
    call("get", "jobs/{id}/events/", made["job"])
    assert bool(call("get", "datasets/{id}/", made["id"])["facts"]) == (state == "succeeded")
    owner.delete(f"datasets/{made['id']}/")


@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("benchmark", {"baselines": "none"}),
        ("benchmark", {"batch_size": 65537}),
        ("benchmark", {"sweep": [2, 0]}),
        ("benchmark", {"sweep": [2] * 13}),
        ("train", {}),
        ("train", {"data": "synthetic", "validation_split": 1}),
        ("offload", {"accelerator": {"custom": None}}),
    ],
)
def test_the_schema_refuses_the_parameters_that_the_server_does(kind, params, plan, call, faults):
    request = {"kind": kind, "plan": plan["id"], "params": params}
    assert call("post", "jobs/", json=request)["code"].startswith("invalid_")
    assert faults(request, "NewJobRequest")


def test_an_option_has_the_label_and_the_default_of_its_spec(schema):
    components = schema["components"]["schemas"]
    assert components["FederateParams"]["properties"]["epochs"] == {
        "title": "Local epochs",
        "description": "A client's epochs, each round.",
        "type": "integer",
        "default": 1,
        "minimum": 1,
        "maximum": 100_000,
    }
    assert components["TrainParams"]["required"] == ["data"]
    assert "required" not in components["AutosplitParams"]
    assert "out" not in components["SliceParams"]["properties"]


def test_calls_are_grouped_by_subject(schema):
    tags = {
        tag for path in schema["paths"].values() for one in path.values() for tag in one["tags"]
    }
    assert tags == {
        "accounts",
        "data sets",
        "deployments",
        "jobs",
        "machines",
        "models",
        "plans",
        "targets",
        "workers",
    }
    assert tags == {tag["name"] for tag in schema["tags"]}


def test_no_route_fails_on_a_request_for_its_options(schema, owner, plan):
    urls = [owner.base_url.join(re.sub(r"{\w+}", "1", path)) for path in schema["paths"]]
    assert [url.path for url in urls if owner.options(url).is_server_error] == []


def test_each_request_to_start_from_is_valid(schema, faults):
    calls = [one for path in schema["paths"].values() for one in path.values()]
    bodies = [
        one.get("requestBody", {}).get("content", {}).get("application/json") for one in calls
    ]
    shown = [body for body in bodies if body and "example" in body]
    assert len(shown) > 10
    assert [fault for body in shown for fault in faults(body["example"], body["schema"])] == []


class WebOnly(Site):
    """Without a worker, no generated request can start a download."""

    command = ("web",)


@pytest.mark.slow
@pytest.mark.parametrize("is_thinned", [True, pytest.param(False, marks=pytest.mark.wide)])
def test_no_generated_request_is_a_server_error(is_thinned, tmp_path):
    hook = {"SCHEMATHESIS_HOOKS": "tests.support.thinning", "PYTHONPATH": str(ROOT)}
    with Site(tmp_path) as site:
        client = site.client("admin")
        for _ in range(3):
            client.finished(client.start("partition", client.imported("sequential")))
        # On a busy machine, schemathesis would give up waiting for it.
        described = client.get(f"{site.url}/api/schema/?format=json")
        (tmp_path / "schema.json").write_bytes(described.content)
    with WebOnly(tmp_path) as site:
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "run", "schema.json"),
            *("--url", site.url, "--request-timeout", "60"),
            *("--header", f"Authorization: {client.authorization['Authorization']}"),
            *("--checks", "not_a_server_error,response_schema_conformance"),
            *("--max-examples", "8" if is_thinned else "15"),
            *("--seed", "0", "--phases", "coverage,fuzzing"),
            # They would push the failures out of what is shown below.
            *("--warnings", "off"),
            # It would revoke its own token, or leave nothing to find.
            *("--exclude-method", "DELETE"),
            # It cannot write the media type of tus.
            *("--exclude-name", "PATCH /api/v1/uploads/{id}/"),
            # The names that it makes up would be looked up.
            *("--exclude-name", "POST /api/v1/machines/listening/"),
        ]
        settings = os.environ | (hook if is_thinned else {})
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + site.log.read_text()[-3000:]
    assert "Traceback" not in site.log.read_text()
