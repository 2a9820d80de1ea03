"""Profiles, with real runtimes."""

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.execution.processes import launcher
from partitioner.execution.profiling.shares import share_out
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE
from partitioner.plan.runtimes import RUNTIMES
from partitioner.plan.summary import summarise_plan
from tests.support.models import noise
from tests.support.onnx_models import onnx_file


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def fewest_turns(monkeypatch):
    monkeypatch.setattr("partitioner.execution.profiling.segments._TIMING_SECONDS", 0)
    monkeypatch.setattr("partitioner.operations.autosplit._MEASURING_SECONDS", 0.3)


def test_a_profile_is_cached_by_batch_size_and_then_drives_the_estimates(zoo, monkeypatch):
    model = zoo("fc")
    result = partitioner.profile(model, "tf", batch_size=4, training=True)
    (found,) = result["targets"]
    assert len(found["forward_ms"]) == len(found["backward_ms"]) == len(result["nodes"])
    assert 0 < sum(found["forward_ms"]) < found["total_ms"]
    assert result["nodes"] == [node.id for node in model.graph.operations]
    assert min(found["backward_ms"]) >= 0
    plan = Plan.from_markers(model)
    assert (
        summarise_plan(model.graph, plan, 4, training=True)["basis"] == "estimated from a profile"
    )
    assert "FLOPs" in summarise_plan(model.graph, plan, 8, training=True)["basis"]
    monkeypatch.delattr(launcher, "fork")
    assert partitioner.profile(model, "tf", batch_size=4, training=True) == result


@pytest.mark.slow
def test_auto_is_settled_by_measurement_and_the_best_plans_are_raced():
    steps = [layers.Conv2D(4, 3), layers.MaxPooling2D(), layers.Flatten()]
    steps += [layers.Dense(size) for size in (32, 16, 4)]
    model = keras.Sequential([keras.Input((12, 12, 1)), *steps])
    proposal = partitioner.auto_split(model, 2, "auto", measure=True)
    assert {stage.target for stage in proposal.plan.stages} <= {
        "tf",
        "xla",
        "litert",
        "onnxruntime",
    }
    trials = proposal.report["measured"]
    (kept,) = (trial for trial in trials if trial["kept"])
    assert len(trials) > 1
    assert kept["throughput"] == max(trial["throughput"] for trial in trials)
    assert kept["cuts"] == [proposal.plan.stages[0].nodes[-1]]


def test_the_price_of_large_boundaries_is_not_taken_for_slow_nodes():
    steps = [layers.Dense(n, name=f"to_{n}") for n in (250_000, 4, 5)]
    graph = partitioner.load(keras.Sequential([keras.Input((3,)), *steps])).graph
    pieces = Plan.from_cuts(graph, ["to_250000", "to_4"])
    # Each node takes 1 ms and each call 20 us, and a megabyte enters or leaves in 0.1 ms.
    seconds = np.array([3.02, 1.12, 1.12, 1.02]) / 1e3
    nodes, call, per_byte = share_out(graph, pieces, RUNTIMES["litert"], 1, seconds)
    assert [*nodes, call, per_byte] == pytest.approx([1e-3] * 3 + [20e-6, 1e-10], rel=1e-3)


def test_fifty_times_the_work_is_measured_as_far_slower_and_estimates_follow(tmp_path):
    text = """g (float[N, 256] x) => (float[N, 12800] y) {
        light = MatMul(x, narrow) a = Relu(light) heavy = MatMul(a, wide) y = Relu(heavy)
    }"""
    weights = {"narrow": noise(256, 256), "wide": noise(256, 50 * 256)}
    model = partitioner.load(onnx_file(tmp_path, text, **weights))
    few, many = (partitioner.profile(model, batch_size=size) for size in (8, 400))
    (small,), (large,) = few["targets"], many["targets"]
    assert (many["batch_size"], large["target"], large["segments"]) == (400, "onnxruntime", 2)
    assert (large["failure"], large["backward_ms"]) == (None, None)
    assert large["total_ms"] > 5 * small["total_ms"]
    times = dict(zip(many["nodes"], large["forward_ms"], strict=True))
    assert times["heavy"] > 5 * times["light"] > 0
    # The estimate is the whole model's time, and the price of handing its tensors over.
    (stage,) = summarise_plan(model.graph, Plan.whole(model), 400, threads=[1])["stages"]
    copying_ms = 400 * (256 + 12800) * 4 * COPY_SECONDS_PER_BYTE * 1e3
    assert stage["time_ms"] == pytest.approx(large["total_ms"] + copying_ms, abs=0.5)
    assert sum(times.values()) <= large["total_ms"] * (1 + 1e-9)
