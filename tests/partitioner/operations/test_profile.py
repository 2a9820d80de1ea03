"""Profiles, offload, lower precisions and emulation, with real runtimes."""

import json

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.execution.processes import launcher
from partitioner.execution.profiling.segments import _share_out
from partitioner.plan.runtimes import RUNTIMES
from partitioner.plan.summary import summarise_plan
from partitioner.targets.availability import why_unavailable
from tests.support.models import assert_close, noise, refusal


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))


def test_a_profile_is_cached_by_batch_size_and_then_drives_the_estimates(zoo, monkeypatch):
    model = zoo("fc")
    result = partitioner.profile(model, "tf", batch_size=4, training=True)
    (found,) = result["targets"]
    assert len(found["forward_ms"]) == len(found["backward_ms"]) == len(result["nodes"])
    assert 0 < sum(found["forward_ms"]) < found["total_ms"]
    plan = Plan.from_markers(model)
    assert (
        summarise_plan(model.graph, plan, 4, training=True)["basis"] == "estimated from a profile"
    )
    assert "FLOPs" in summarise_plan(model.graph, plan, 8, training=True)["basis"]
    monkeypatch.delattr(launcher, "fork")
    assert partitioner.profile(model, "tf", batch_size=4, training=True) == result


@pytest.mark.slow
def test_auto_is_settled_by_measurement_and_the_best_plans_are_raced(zoo):
    proposal = partitioner.auto_split(zoo("lenet5"), 2, "auto", measure=True)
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
    nodes, call, per_byte = _share_out(graph, pieces, RUNTIMES["litert"], 1, seconds)
    assert [*nodes, call, per_byte] == pytest.approx([1e-3] * 3 + [20e-6, 1e-10], rel=1e-3)


def test_offload_finds_by_trying_what_a_runtime_cannot_convert(tmp_path):
    x = keras.Input((4,))
    squashed = layers.Dense(4, activation="tanh", name="b")(layers.Dense(4, name="a")(x))
    y = layers.Dense(2, name="d")(layers.Dense(4, name="c")(keras.ops.erfinv(squashed)))
    model = partitioner.load(keras.Model(x, y))
    proposal = partitioner.offload(model, "onnxruntime", min_segment=2)
    assert [stage.target for stage in proposal.plan.stages] == ["onnxruntime", "tf", "onnxruntime"]
    assert "Erfinv" in proposal.report["left_on_fallback"][0]["reason"]
    assert partitioner.split(model, proposal.plan, tmp_path / "out")["verification"]["passed"]


def test_the_precision_proposal_keeps_large_values_and_softmax_in_float32():
    steps = [layers.Rescaling(1e6, name="up"), layers.Rescaling(1e-6, name="down")]
    steps += [layers.Dense(4, name="a"), layers.Dense(4, name="b"), layers.Softmax(name="out")]
    plan = partitioner.offload(
        keras.Sequential([keras.Input((4,)), *steps]), "tf-fp16", min_segment=2
    ).plan
    assert [(s.nodes[-1], s.target) for s in plan.stages] == [
        ("down", "tf"),
        ("b", "tf-fp16"),
        ("out", "tf"),
    ]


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


def test_a_float16_transfer_is_verified_and_fails_where_it_overflows(tmp_path):
    original = keras.Sequential([keras.Input((4,)), layers.Dense(4, name="cut"), layers.Dense(2)])
    model = partitioner.load(original)
    plan = Plan.from_cuts(model, ["cut"]).with_half_transfer([1])
    verification = partitioner.split(model, plan, tmp_path / "out")["verification"]
    assert 1e-5 < verification["tensors"][0]["relative_error"] < 1e-3
    assert_close(partitioner.run(tmp_path / "out", noise(2, 4)), original(noise(2, 4)), 1e-2)
    huge = np.full((1, 4), 1e9)
    assert (
        refusal(partitioner.split, model, plan, tmp_path / "out", inputs=huge).code
        == "verification_failed"
    )


@pytest.mark.slow
def test_an_emulated_link_with_all_baselines_a_sweep_and_a_trace(zoo, tmp_path):
    model = zoo("fc")
    plan = Plan.from_markers(model, ["litert", "litert,bandwidth=1,latency=20"])
    result = partitioner.benchmark(
        model, plan, seconds=0.3, sweep=[2, 8], trace=tmp_path / "trace.json"
    )
    assert result["basis"] == "emulated"
    # Waiting never ends early, so these are bounds and not timings: 360 bytes at 1 Mbit/s.
    assert result["stages"][1]["transfer_ms"] >= 2.88
    assert result["latency_ms"]["p50"] >= 2 * 20 + 2.88
    assert [baseline["name"] for baseline in result["baselines"]] == [
        "unsplit",
        "fastest",
        "replicas",
    ]
    assert "slower than not splitting" in result["summary"]
    assert "Only the pipeline is slowed" in result["summary"]
    assert [p["batch_size"] for p in result["sweep"] if p["name"] == "pipeline"] == [2, 8]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {(e["ph"], e["tid"]) for e in events} == {(ph, tid) for ph in "MX" for tid in (1, 2)}


@pytest.mark.parametrize("name", ["tensorrt", "tf-gpu"])
def test_a_gpu_target_runs_or_says_why_it_cannot(zoo, name, tmp_path):
    plan = Plan.whole(zoo("fc"), name)
    if reason := why_unavailable(RUNTIMES[name]):
        assert reason in refusal(partitioner.split, zoo("fc"), plan, tmp_path).detail
    else:
        assert partitioner.split(zoo("fc"), plan, tmp_path)["verification"]["passed"]
