"""A model's samples and processing, and trying its partition, through the API."""

import shutil

import pytest

from tests.support.onnx_models import onnx_file
from tests.support.text import text_model


def read_again(owner, model, **body):
    response = owner.post(f"models/{model}/import/", json=body)
    assert response.status_code == 202, response.text
    owner.finished(response.json()["job"])
    return owner.get(f"models/{model}/graph/").json()


@pytest.fixture
def model(owner, tmp_path):
    folder = text_model(tmp_path / "model")
    tokenizer = (folder / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    shutil.make_archive(tmp_path / "sentiment", "zip", folder)
    with (tmp_path / "sentiment.zip").open("rb") as file, tokenizer.open("rb") as other:
        made = owner.create("models/", files={"file": file, "tokenizer": other})
    owner.finished(made["job"])
    return made["id"]


def test_samples_size_a_model_and_its_jobs_until_they_are_deleted(owner, stranger, model):
    lines = {"file": ("lines.txt", b"good\nbad films\n")}
    foreign, data = (user.create("datasets/", files=lines) for user in (stranger, owner))
    assert data["facts"]["preview"]["rows"] == [["good"], ["bad films"]]
    assert owner.post(f"models/{model}/import/", json={"inputs": foreign["id"]}).status_code == 404
    stranger.delete(f"datasets/{foreign['id']}/")

    assert read_again(owner, model, dims={"sequence": 9})["dims"] == {"sequence": 9}
    graph = read_again(owner, model, inputs=data["id"])
    assert (graph["dims"], graph["samples"]["name"]) == ({"sequence": 5}, "lines.txt")
    plan = owner.create("plans/", model=model, stage_count=2)["id"]
    job = {"kind": "partition", "plan": plan}
    command = owner.post("jobs/command/", json=job).json()["command"]
    assert "--tokenizer tokenizer.json --inputs lines.txt" in command
    assert (
        owner.post(f"models/{model}/estimate/", json={"cuts": []}).json()["sample_kind"] == "real"
    )
    result = owner.finished(owner.create("jobs/", **job)["id"])["result"]
    assert result["verification"]["inputs"] == "given"

    (effect, *_) = owner.get(f"datasets/{data['id']}/dependents/").json()
    assert (effect["effect"], effect["ids"]) == ("loses_samples", [model])
    owner.delete(f"datasets/{data['id']}/").raise_for_status()
    result = owner.finished(owner.create("jobs/", **job)["id"])["result"]
    assert (result["verification"]["inputs"], result["inputs"][0]["example"]) == (
        "generated",
        [1, 5],
    )
    graph = read_again(owner, model, classes=["no", "yes"])
    assert (graph["dims"], graph["samples"]) == ({"sequence": 5}, None)
    assert graph["processing"].keys() == {"classes", "tokenizer"}


def test_a_partition_is_tried_even_once_its_model_is_gone(owner, stranger, model):
    partition = owner.finished(owner.start("partition", model, stage_count=2))["id"]
    path = f"jobs/{partition}/try/"
    assert stranger.post(path, json={"text": "good"}).status_code == 404
    assert owner.post(path, json={}).status_code == 400
    first = owner.finished(owner.create(path, files={"file": ("t.txt", b"=bad\n")}, top=1)["id"])
    result = first["result"]
    assert result["predictions"][0][0]["label"] == "negative"
    assert result["unsplit"]["predictions"] == result["predictions"]
    assert "split,'=bad,negative" in owner.get(f"jobs/{first['id']}/csv/").text
    assert owner.post(f"jobs/{first['id']}/try/", json={"text": "a"}).status_code == 409

    owner.delete(f"models/{model}/").raise_for_status()
    again = owner.finished(owner.create(f"jobs/{first['id']}/rerun/")["id"])["result"]
    assert again["predictions"] == result["predictions"]
    assert ("unsplit" in again, len(again["stages"])) == (False, 2)


def test_a_try_says_where_an_option_for_reading_can_be_given(owner, tmp_path):
    model = owner.imported(
        onnx_file(tmp_path, "g (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }")
    )
    partition = owner.finished(owner.start("partition", model, cuts=[]))["id"]
    table = {"file": ("t.csv", b"kind,a,b\noak,1,2\nelm,3,4\n")}
    job = owner.create(f"jobs/{partition}/try/", files=table)
    said = owner.finished(job["id"], "failed")["error"]["detail"]
    assert "(`label_column`). Trying a partition takes no such option" in said
