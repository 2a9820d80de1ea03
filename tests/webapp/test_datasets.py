"""A data set's reading options reach every job, and the command that the studio shows."""

import io
import json
import shlex

import keras
import numpy as np
import pytest
from click.testing import CliRunner

from partitioner.cli.commands import cli
from partitioner.data.file import READING_OPTIONS
from tests.support.data import picture, write_zip

# The label comes first. The size tells it in three rows of four, and the flag never does.
TABLE = "May\n0;id;7;8\n" + "".join(
    f"{n % 2 if n % 8 > 1 else 1 - n % 2};r{n};{n % 2 * 2 + 1},125;{n // 2 % 2}\n"
    for n in range(32)
)
OPTIONS = {
    "label_column": "0",
    "ignore_columns": ["id"],
    "label_type": "classes",
    "header": True,
    "skip_lines": 1,
    "delimiter": "semicolon",
    "decimal": "comma",
    "encoding": "cp1251",
    "sheet": "t.csv",
    "class_folders": "inner",
}
PACKED = write_zip(io.BytesIO(), {"t.csv": TABLE, "other.csv": ""}).getvalue()


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    """Its class is 1 where the first feature is above 2."""
    steps = [keras.layers.Dense(2, name="cut"), keras.layers.Dense(2, "softmax")]
    network = keras.Sequential([keras.Input((2,)), *steps])
    network.set_weights([np.eye(2), np.zeros(2), np.array([[0, 4], [0, 0]]), np.array([0, -8])])
    path = tmp_path_factory.mktemp("model") / "m.keras"
    network.save(path)
    return path


@pytest.fixture(scope="module")
def model(owner, model_file):
    return owner.imported(model_file)


@pytest.fixture(scope="module")
def table(owner):
    return owner.create("datasets/", files={"file": ("t.zip", PACKED)}, **OPTIONS)


def command_for(owner, model, kind, params, **plan):
    saved = owner.create("plans/", model=model, cuts=["cut"], **plan)["id"]
    answer = owner.post("jobs/command/", json={"kind": kind, "plan": saved, "params": params})
    return shlex.split(answer.json()["command"])[1:]


def test_an_upload_keeps_its_options_and_reports_its_contents(owner, table):
    assert {key: table[key] for key in READING_OPTIONS} == OPTIONS
    assert table["facts"]["contents"] == {
        "rows": 32,
        "validation_rows": 0,
        "columns": ["7", "8"],
        "label_column": "0",
        "classes": {"0": 16, "1": 16},
        "left_out": [
            "1 line at the top",
            "the ignored column 'id'",
            "1 file beside 't.csv' ('other.csv')",
        ],
    }
    refused = owner.patch(f"datasets/{table['id']}/", json={"decimal": ""})
    assert (refused.status_code, refused.json()["code"]) == (400, "invalid_data")
    assert '`decimal="comma"`' in refused.json()["detail"]


@pytest.mark.parametrize("kind", ["train", "federate"])
def test_every_option_reaches_the_command(owner, model, table, kind):
    name, *words = command_for(owner, model, kind, {"data": table["id"]})
    parsed = cli.commands[name].make_context(name, words).params
    assert {key: parsed[key] for key in READING_OPTIONS} == OPTIONS | {"ignore_columns": ("id",)}


def test_a_job_keeps_the_options_that_it_started_with(owner, model):
    files = {"file": ("t.csv", "1,2,0\n3,4,1\n5,7,1\n")}
    dataset = owner.create("datasets/", files=files)
    assert dataset["header"] is None
    first = owner.finished(owner.start("train", model, {"data": dataset["id"]}))
    changed = owner.patch(f"datasets/{dataset['id']}/", json={"header": True}).json()
    again = owner.finished(owner.create(f"jobs/{first['id']}/rerun/")["id"])
    assert (changed["facts"]["contents"]["rows"], again["result"]["data"]["rows"]) == (2, 3)


def test_a_partition_keeps_the_options_that_it_started_with(owner, model):
    files = {"file": ("t.csv", "a,b,c\n1,2,0\n3,4,1\n")}
    dataset = owner.create("datasets/", files=files, label_column="c")["id"]
    first = owner.finished(owner.start("partition", model, {"inputs": dataset}))
    owner.patch(f"datasets/{dataset}/", json={"label_column": "a"}).raise_for_status()
    again = owner.finished(owner.create(f"jobs/{first['id']}/rerun/")["id"])
    said = [
        [event["message"] for event in owner.events(job["id"]) if event["type"] == "notice"]
        for job in (first, again)
    ]
    assert said[0] == said[1][1:]
    assert "This job keeps the old ones" in said[1][0]
    assert "labelled by 'c'" in " ".join(said[1])


def test_calibration_finds_the_true_accuracy_in_a_job_and_in_its_command(
    owner, model, model_file, table, tmp_path, monkeypatch
):
    samples = owner.create("datasets/", files={"file": ("s.csv", "a,b\n0.5,1\n2,0\n")})
    params = {"inputs": samples["id"], "calibration": table["id"]}
    targets = ["litert-int8", "tf"]
    job = owner.finished(owner.start("partition", model, params, cuts=["cut"], targets=targets))

    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.keras").symlink_to(model_file)
    (tmp_path / "t.zip").write_bytes(PACKED)
    (tmp_path / "s.csv").write_text("a,b\n0.5,1\n2,0\n")
    words = command_for(owner, model, "partition", params, targets=targets)
    done = CliRunner().invoke(cli, [*words, "--json"])
    judged = np.random.default_rng([0, 0]).permutation(32)[16:]
    for manifest in (job["result"], json.loads(done.stdout)):
        assert manifest["verification"]["accuracy"]["unsplit"] == np.mean(judged % 8 > 1)


def test_a_zip_of_images_is_verified_with(owner):
    images = write_zip(io.BytesIO(), {"1.png": picture(10), "2.png": picture(200)}).getvalue()
    dataset = owner.create("datasets/", files={"file": ("i.zip", images)}, label_type="none")
    job = owner.finished(owner.start("partition", owner.imported("fc"), {"inputs": dataset["id"]}))
    assert job["result"]["verification"]["inputs"] == "given"
