"""Splits for lower precisions and for GPUs."""

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.plan.runtimes import RUNTIMES
from partitioner.targets.availability import why_unavailable
from tests.support.models import assert_close, noise, refusal


@pytest.mark.slow
def test_int8_is_calibrated_on_data_and_shows_the_accuracy_lost(zoo, tmp_path):
    trained = tmp_path / "trained.keras"
    partitioner.train(zoo("fc"), Plan.whole(zoo("fc")), "fashion-mnist-sample", trained)
    model = partitioner.load(trained)
    plan = Plan.from_cuts(model, ["dense1"], ["litert-int8", "litert-fp16"])
    assert refusal(partitioner.split, model, plan, tmp_path / "out").code == "calibration_needed"
    manifest = partitioner.split(model, plan, tmp_path / "out", calibration="fashion-mnist-sample")
    accuracy = manifest["verification"]["accuracy"]
    assert accuracy["samples"] == 1000
    assert min(accuracy["unsplit"], accuracy["split"]) > 0.7
    assert accuracy["agreement"] > 0.95
    assert manifest["stages"][0]["bytes"] < 1.2 * 784 * 80
    assert manifest["stages"][1]["bytes"] < 3 * 80 * 90
    assert manifest["verification"]["max_relative_error"] > 1e-4


def test_a_float16_transfer_is_verified_and_left_out_where_it_overflows(tmp_path):
    original = keras.Sequential([keras.Input((4,)), layers.Dense(4, name="cut"), layers.Dense(2)])
    model = partitioner.load(original)
    plan = Plan.from_cuts(model, ["cut"]).with_half_transfer([1])
    verification = partitioner.split(model, plan, tmp_path / "out")["verification"]
    assert 1e-5 < verification["tensors"][0]["relative_error"] < 1e-3
    assert_close(partitioner.run(tmp_path / "out", noise(2, 4)), original(noise(2, 4)), 1e-2)
    huge = np.full((1, 4), 1e9)
    assert_close(partitioner.run(tmp_path / "out", huge), original(huge), 1e-4)
    manifest = partitioner.split(model, plan, tmp_path / "out", inputs=huge)
    assert manifest["stages"][0]["halved"] == []
    assert manifest["verification"]["relative_tolerance"] == 1e-4


@pytest.mark.parametrize("name", ["tensorrt", "tf-gpu"])
def test_a_gpu_target_runs_or_says_why_it_cannot(zoo, name, tmp_path):
    plan = Plan.whole(zoo("fc"), name)
    if reason := why_unavailable(RUNTIMES[name]):
        assert reason in refusal(partitioner.split, zoo("fc"), plan, tmp_path).detail
    else:
        assert partitioner.split(zoo("fc"), plan, tmp_path)["verification"]["passed"]
