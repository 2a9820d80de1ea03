import json

import keras
import numpy as np
import pytest

from partitioner import SplitLayer
from tests.support.commands import invoke
from tests.support.models import noise
from tests.support.site import stagecut


@pytest.mark.slow
def test_the_installed_command_prints_only_json_on_standard_output():
    result = stagecut("inspect", "zoo:fc", "--json")
    graph = json.loads(result.stdout)
    assert [node["id"] for node in graph["nodes"]] == [
        "image",
        "flatten",
        "dense1",
        "dense2",
        "classes",
    ]
    assert graph["nodes"][2]["inputs"] == ["flatten"]
    assert graph["runnable"]


def test_plan_split_and_run_work_together(zoo, tmp_path):
    model, plan, bundle = zoo("multi-output").source.path, tmp_path / "plan.json", tmp_path / "out"
    assert invoke("plan", model, "--cut", "a", "--target", "litert", "--out", plan).exit_code == 0
    assert "Verified against" in invoke("split", model, "--plan", plan, "--out", bundle).stdout
    images = noise(5, 28, 28, 1)
    np.savez(tmp_path / "in.npz", images)
    invoke("run", bundle, "--inputs", tmp_path / "in.npz", "--out", tmp_path / "out.npz")
    outputs = np.load(tmp_path / "out.npz")
    assert list(outputs) == ["classes", "binary"]
    original = keras.saving.load_model(model, {"SplitLayer": SplitLayer})
    for name, expected in zip(outputs, original(images), strict=True):
        np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-6)


def test_bench_prints_a_table(zoo):
    text = invoke(
        "bench", zoo("fc").source.path, "--seconds", "0.2", "--baselines", "unsplit"
    ).stdout
    assert "the unsplit model on TensorFlow" in text
    assert "Waiting ms" in text


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        (["--cut", "dense9"], "Did you mean"),
        (["--cut", "dense1", "--stages", "2"], "only one of"),
        (["--stages", "0"], "from 1 to 64"),
        (["--target", "gpu"], "no target 'gpu'"),
        (["--target", "tf,memory=0"], "Error: memory of 'tf,memory=0' must be"),
        (["--skip-lines", "-1"], "--skip-lines must be 0 or more"),
        (["--calibration-options", '{"header": "x"}'], "'--calibration-options': header must be"),
        (["--input-shape", "image=1,2"], "does not fit"),
        (["--input-shape", "image"], "NAME=1,32,32,3"),
        (["--inputs", "missing.npz"], "no file 'missing.npz'"),
    ],
)
def test_a_mistake_exits_2_and_leaves_nothing(zoo, tmp_path, options, advice):
    result = invoke("split", zoo("fc").source.path, *options, "--out", tmp_path / "out")
    assert result.exit_code == 2
    assert advice in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_plan_searches_and_explains_itself(zoo, tmp_path):
    model, out = zoo("lenet5").source.path, tmp_path / "plan.json"
    targets = ["--target", "litert,slowdown=4", "--target", "tf,link=wifi"]
    assert "Proven optimal" in invoke("plan", model, "--stages", 2, *targets, "--out", out).stdout
    assert json.loads(out.read_text())["stages"][1]["custom"]["bandwidth_mbps"] == 100
    report = json.loads(
        invoke("plan", model, "--stages", 2, "--for", "training", "--out", out, "--json").stdout
    )
    assert 0 < report["estimate"]["bubble"] < 1


def test_train_takes_keras_names(zoo, tmp_path):
    fit = ["--data", "synthetic", "--loss", "SparseCategoricalCrossentropy", "--optimizer", "SGD"]
    options = [*fit, "--batch-size", 256, "--no-shuffle", "--out", tmp_path / "m.keras"]
    text = invoke("train", zoo("fc").source.path, "--stages", 2, *options).stdout
    assert "samples/s (measured)" in text
    assert (tmp_path / "m.keras").exists()
