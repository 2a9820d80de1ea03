"""What each release stored opens whole. `record.py` made the folders beside this file."""

import json
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import partitioner
from tests.support.deployed import in_state, root_of
from tests.support.site import Site

pytestmark = pytest.mark.slow

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/database.sql"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def kept(request):
    return request.param


@pytest.fixture(scope="module")
def upgraded(kept, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("upgraded"))
    shutil.copytree(kept / "data", site.data)
    with closing(sqlite3.connect(site.data / "db.sqlite3")) as database:
        database.executescript((kept / "database.sql").read_text())
    with site:
        yield site.client("admin"), site.client("reader")


def assert_answers(kept, bundle):
    answers = np.load(kept / "answers.npz")
    (found,) = partitioner.run(bundle, {"x": answers["x"]}).values()
    np.testing.assert_allclose(found, answers["y"], atol=1e-6)


def test_each_release_is_kept():
    assert {"0.1.0", "0.2.0"} <= {folder.name for folder in RELEASES}


def test_its_bundle_runs(kept, tmp_path):
    zipfile.ZipFile(kept / "bundle.zip").extractall(tmp_path)
    assert_answers(kept, tmp_path)


def test_its_plan_cuts_the_model(kept, tmp_path):
    plan = partitioner.Plan.load(kept / "plan.json")
    assert plan.stages[1].custom.memory_limit == 10**9
    partitioner.split(partitioner.load(kept / "model.keras"), plan, tmp_path)
    assert_answers(kept, tmp_path)


def test_its_data_folder_holds_all_that_it_did(kept, upgraded):
    owner, reader = upgraded
    for name, rows in json.loads((kept / "lists.json").read_text()).items():
        for then in rows:
            now = owner.get(f"{name}/{then['id']}/").json()
            for artifact in then.pop("artifacts", ()):
                stored = owner.get(f"jobs/{then['id']}/artifacts/{artifact['name']}/")
                assert len(stored.content) == artifact["size"]
            assert {key: now[key] for key in then} == then
    assert [node["id"] for node in reader.get("models/1/graph/").json()["nodes"]][-1] == "head"


def test_its_jobs_say_what_they_ran(upgraded):
    owner, _ = upgraded
    job = owner.get("jobs/", params={"kind": "train"}).json()["results"][-1]
    setup = job["setup"]
    assert setup["plan_name"] == owner.get(f"plans/{job['plan']}/").json()["name"]
    assert [stage["cut"] for stage in setup["stages"]] == ["cut", None]
    assert setup["data"] == {"data": owner.get(f"datasets/{job['params']['data']}/").json()["name"]}
    assert setup["options"] == {"label_column": "kind", "epochs": 100_000}


def test_its_language_model_answers_from_the_bundle_and_the_deployment(kept, upgraded, tmp_path):
    if kept.name == "0.1.0":
        pytest.skip("The first release did not generate.")
    reply = json.loads((kept / "reply.json").read_text())
    zipfile.ZipFile(kept / "decoder.zip").extractall(tmp_path)
    generated = partitioner.generate(tmp_path, reply["prompt"], raw=True, max_tokens=8)
    assert generated["text"] == reply["text"]

    owner, _ = upgraded
    (deployment,) = owner.get("deployments/").json()["results"]
    owner.post(f"deployments/{deployment['id']}/start/").raise_for_status()
    in_state(owner, deployment["id"])
    asked = {"model": "decoder", "prompt": reply["prompt"], "max_tokens": 8}
    with root_of(owner) as root:
        served = root.post("/v1/completions", json=asked).json()
    assert served["choices"][0]["text"] == reply["text"]


@pytest.mark.parametrize(("kind", "length"), [("train", "epochs"), ("federate", "rounds")])
def test_its_checkpoints_resume(kept, upgraded, kind, length):
    owner, _ = upgraded
    (job,) = owner.get("jobs/", params={"kind": kind}).json()["results"]
    pointer = kept / "data" / "checkpoints" / f"job-{job['id']}" / "checkpoint.json"
    earlier = json.loads(pointer.read_text())["history"]["loss"]
    resumed = owner.create(f"jobs/{job['id']}/resume/", **{length: len(earlier) + 1})
    losses = owner.finished(resumed["id"])["result"]["history"]["loss"]
    assert losses[:-1] == earlier
    assert losses[-1] < earlier[0]
