"""The command that the studio shows is one that the command line takes, to the same effect."""

import shlex

import pytest

from partitioner.cli.commands import cli

CASES = [
    (
        "partition",
        {"calibration": "mnist"},
        "split zoo:lenet5 {plan} --calibration mnist --out stages",
    ),
    (
        "benchmark",
        {"sweep": [2, 4], "seconds": "1"},
        "bench zoo:lenet5 {plan} --seconds 1.0 --sweep 2 --sweep 4",
    ),
    (
        "train",
        {"data": "synthetic", "loss": {"classes": "mse"}, "no_shuffle": "on", "recompute": [1]},
        "train zoo:lenet5 {plan} --data synthetic --loss classes=mse --no-shuffle "
        "--recompute-stage 1 --out trained.keras",
    ),
    (
        "federate",
        {"data": "synthetic", "drop_out": 0.5},
        "federate zoo:lenet5 {plan} --data synthetic --drop-out 0.5 --out trained.keras",
    ),
    ("profile", {"training": True}, "profile zoo:lenet5 --target tf --batch-size 1 --for training"),
    (
        "autosplit",
        {"targets": ["tf,memory=1MB"], "pin": [["image", "conv1", "pool1"]]},
        "plan zoo:lenet5 --stages 2 --target tf,memory=1000000 --batch-size 1 --pin pool1 "
        "--out plan.json",
    ),
    (
        "offload",
        {"accelerator": "smaug-smv", "batch_size": 8},
        "plan zoo:lenet5 --offload smaug-smv --batch-size 8 --out plan.json",
    ),
    (
        "slice",
        {"node": "dense", "by": "inner"},
        "slice zoo:lenet5 --node dense --by inner --out sliced.keras",
    ),
]


@pytest.fixture(scope="module")
def plan(owner):
    return owner.create("plans/", model=owner.imported("lenet5"), cuts=["pool1"])


def shown(owner, plan, kind, params):
    answer = owner.post("jobs/command/", json={"kind": kind, "plan": plan["id"], "params": params})
    assert answer.status_code == 200, answer.text
    return answer.json()


@pytest.mark.parametrize(("kind", "params", "expected"), CASES, ids=[case[0] for case in CASES])
def test_each_kind_has_its_command(owner, plan, kind, params, expected):
    command = shown(owner, plan, kind, params)["command"]
    assert command == "stagecut " + expected.format(plan="--cut pool1 --target tf")
    _, name, *arguments = shlex.split(command)
    assert cli.commands[name].make_context(name, arguments).params["location"] == "zoo:lenet5"


def test_a_name_cannot_become_an_option_or_a_command(owner, plan):
    model = owner.imported("lenet5")
    hostile = owner.create(
        "datasets/", files={"file": ("d.csv", b"1,2\n3,4\n")}, name="--x'; $(rm)"
    )
    own = owner.create("plans/", model=model)
    words = shlex.split(shown(owner, own, "partition", {"inputs": hostile["id"]})["command"])
    assert "--inputs=--x'; $(rm)" in words
