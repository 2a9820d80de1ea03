"""What the zoo says of its trained models is true."""

import json
import shlex
import socket
from pathlib import Path

import keras
import numpy as np
import pytest
from click.testing import CliRunner

import partitioner
from partitioner.cli.commands import cli
from partitioner.data.builtin import SAMPLE_FILE
from partitioner.formats import checkpoints
from partitioner.formats.hub.reach import why_unreachable
from partitioner.formats.zoo import MODELS
from partitioner.formats.zoo.trained import LEADS
from tests.checkpoints import load_from_hub
from tests.support.models import refusal

OFFERED = {model["name"]: model for model in partitioner.zoo()["trained"]}


def test_the_stated_accuracy_is_that_of_the_shipped_file():
    lead, data = LEADS["fashion-cnn"], np.load(SAMPLE_FILE)
    scores = keras.saving.load_model(lead.file)(data["x_test"][..., None] / np.float32(255))
    right = np.argmax(scores, axis=1) == data["y_test"]
    assert f"{right.mean():.1%} of {len(right):,} held-out" in lead.summary


def test_the_shipped_model_takes_no_other_weights():
    assert (
        "trained already" in refusal(partitioner.load, "zoo:fashion-cnn", weights="imagenet").detail
    )


def test_the_command_lists_what_python_does_and_its_stories_are_commands():
    printed, listed = CliRunner().invoke(cli, ["zoo"]).output, partitioner.zoo()
    assert json.loads(CliRunner().invoke(cli, ["zoo", "--json"]).output) == listed
    assert [model["name"] for model in listed["untrained"]] == list(MODELS)
    places = [printed.index(model["model"]) for models in listed.values() for model in models]
    assert places == sorted(places)
    for model in listed["trained"]:
        assert model["texts"] or all(Path(file).is_file() for file in model["pictures"])
        for story in model["stories"]:
            assert story["command"] in printed
            _, name, *arguments = shlex.split(story["command"])
            given = cli.commands[name].make_context(name, arguments).params
            assert (given["location"], list(given["targets"])) == (model["model"], story["targets"])


def test_a_model_that_cannot_be_imported_says_what_to_do(monkeypatch):
    def hindered(words):
        return [m["name"] for m in partitioner.zoo()["trained"] if words in (m["obstacle"] or "")]

    monkeypatch.setattr(checkpoints, "can_convert", lambda: False)
    assert hindered("make run WITH=hub") == ["SmolLM2-135M-Instruct", "resnet-50"]
    monkeypatch.setenv("STAGECUT_HUB", "0")
    assert hindered("STAGECUT_HUB") == ["SmolLM2-135M-Instruct", "resnet-50", "all-MiniLM-L6-v2"]


def test_the_hub_is_reached_without_a_token_or_said_to_be_out_of_reach(mock_hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", mock_hub.TOKEN)
    assert why_unreachable("us/net") is None
    ((method, path, headers),) = mock_hub.requests
    assert (method, path, "Authorization" in headers) == ("HEAD", "/api/models/us/net", False)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "Check the connection" in why_unreachable("us/net")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "Unset it" in why_unreachable("us/net")


@pytest.mark.wide
@pytest.mark.parametrize("name", LEADS)
def test_each_story_splits_and_its_pictures_are_named_rightly(name, tmp_path):
    offered, repo = OFFERED[name], LEADS[name].repo
    if offered["obstacle"]:
        pytest.skip(offered["obstacle"])
    model = load_from_hub(repo) if repo else partitioner.load(offered["model"])
    plan = partitioner.auto_split(model, 2, offered["stories"][0]["targets"]).plan
    assert [stage.target for stage in plan.stages] == ["onnxruntime"] * 2
    assert partitioner.split(model, plan, tmp_path)["verification"]["passed"]
    for file in offered["pictures"]:
        ((best, *_),) = partitioner.predict(tmp_path, inputs=file)["predictions"]
        assert Path(file).stem.replace("-", " ") in best["label"].lower()
