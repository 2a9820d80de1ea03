"""The command that the studio shows is one that the command line takes, to the same effect."""

import json
import shlex

import keras
import pytest

from partitioner.cli.commands import cli
from tests.support.commands import invoke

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


@pytest.fixture(scope="module")
def files(owner, tmp_path_factory):
    """A model and a table, as files in one folder and as uploads."""
    folder = tmp_path_factory.mktemp("commands")
    steps = [keras.layers.Dense(size, name=name) for name, size in (("a", 8), ("b", 6), ("c", 4))]
    head = keras.layers.Dense(2, activation="softmax", name="d")
    keras.Sequential([keras.Input((2,), name="x"), *steps, head]).save(folder / "m.keras")
    table = "kind;id;u;v\n" + "".join(f"{'ab'[n % 2]};{n};{n % 2},5;0,{n}\n" for n in range(40))
    (folder / "d.csv").write_text(table)
    reading = {"label_column": "kind", "ignore_columns": ["id"]}
    data = owner.create("datasets/", files={"file": ("d.csv", table.encode())}, **reading)
    return folder, owner.imported(folder / "m.keras"), data["id"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "params", "keys"),
    [
        ("partition", {"inputs": "upload"}, ["inputs", "outputs", "verification"]),
        ("benchmark", {"batch_size": 3, "seconds": 0.1, "baselines": "unsplit"}, ["batch_size"]),
        ("train", {"data": "upload", "epochs": 2, "batch_size": 8, "seed": 5}, ["history"]),
        ("federate", {"data": "upload", "clients": 3, "rounds": 1, "seed": 5}, ["division"]),
        ("autosplit", {"stages": 3, "pin": ["a"], "training": True}, ["stages", "estimate"]),
        ("offload", {"accelerator": "tf-fp16", "exclude": ["c"], "min_segment": 1}, ["stages"]),
        ("slice", {"node": "b", "parts": 3, "by": "inner"}, ["parts", "verification"]),
    ],
)
def test_the_command_gives_what_the_job_gives(owner, files, monkeypatch, kind, params, keys):
    folder, model, data = files
    params = {key: data if value == "upload" else value for key, value in params.items()}
    plan = owner.create("plans/", model=model, cuts=["b"])
    job = owner.create("jobs/", kind=kind, plan=plan["id"], params=params)
    stored = owner.finished(job["id"])["result"]
    monkeypatch.chdir(folder)
    _, *arguments = shlex.split(shown(owner, plan, kind, params)["command"])
    printed = json.loads(invoke(*arguments, "--json").stdout)
    assert printed.keys() == stored.keys()
    assert [printed[key] for key in keys] == [stored[key] for key in keys]


def test_one_target_stands_for_a_list_of_one(owner, plan):
    one, listed = (shown(owner, plan, "autosplit", {"targets": given}) for given in ("tf", ["tf"]))
    assert one["command"] == listed["command"]


def test_a_value_that_undoes_a_preset_is_spelled_out(owner, plan):
    params = {"data": "synthetic", "preset": "cifar100", "batch_size": 32}
    assert "--batch-size 32" in shown(owner, plan, "federate", params)["command"]


@pytest.mark.parametrize(
    ("kind", "params", "code", "detail"),
    [
        ("benchmark", {"sweep": [2, 4, 0]}, "invalid_request", "`sweep` must be 1 or more, not 0."),
        ("benchmark", {"batch_size": 10**6}, "invalid_request", "`batch_size` must be 65,536 or"),
        ("benchmark", {"batch_size": True}, "invalid_request", "`batch_size` is not a switch"),
        ("train", {"data": "synthetic", "decimal": "x"}, "invalid_request", "`decimal` must be"),
        ("benchmark", {"trace": "t.json"}, "invalid_request", "`trace` is unknown."),
        ("train", {"data": "synthetic", "shuffle": None}, "invalid_request", "`shuffle` must be"),
        ("train", {}, "invalid_request", "`data` is missing."),
        ("train", {"data": "synthetic", "epochs": 0}, "invalid_parameter", "`epochs` must be 1"),
        ("train", {"data": "synthetic", "resume": True}, "invalid_request", "`resume` is unknown"),
        ("train", {"data": "synthetic", "out": "/x"}, "invalid_request", "`out` is unknown."),
    ],
)
def test_a_refusal_names_the_json_key(owner, plan, kind, params, code, detail):
    refusal = owner.post("jobs/", json={"kind": kind, "plan": plan["id"], "params": params}).json()
    assert (refusal["code"], refusal["detail"][: len(detail)]) == (code, detail)


def test_a_name_cannot_become_an_option_or_a_command(owner, plan):
    model = owner.imported("lenet5")
    hostile = owner.create(
        "datasets/", files={"file": ("d.csv", b"1,2\n3,4\n")}, name="--x'; $(rm)"
    )
    own = owner.create("plans/", model=model)
    words = shlex.split(shown(owner, own, "partition", {"inputs": hostile["id"]})["command"])
    assert "--inputs=--x'; $(rm)" in words


def test_a_plans_transfers_are_in_its_command(owner, plan):
    stages = owner.create("plans/", model=plan["model"], cuts=["conv1", "pool1"])["stages"]
    stages[0]["half_transfer"], stages[1]["transfer"] = True, "int8"
    coded = owner.create("plans/", model=plan["model"], stages=stages)
    assert [stage.get("transfer") for stage in coded["stages"]] == ["float16", "int8", None]
    _, name, *arguments = shlex.split(shown(owner, coded, "partition", {})["command"])
    parsed = cli.commands[name].make_context(name, arguments).params
    assert parsed["transfer"] == {1: "float16", 2: "int8"}
