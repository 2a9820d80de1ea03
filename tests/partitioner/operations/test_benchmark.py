import pytest

import partitioner
from partitioner import Plan
from partitioner.execution.cores import available_cores, share_cores
from tests.support.models import refusal


@pytest.fixture(scope="module")
def result(zoo):
    model = zoo("multi-input")
    plan = Plan.from_markers(model, ["litert", "tf", "onnxruntime"])
    return partitioner.benchmark(model, plan, batch_size=8, seconds=0.5, baselines="unsplit")


def test_each_stage_is_a_process_of_its_own_on_its_own_cores(result):
    assert len({stage["pid"] for stage in result["stages"]}) == 3
    pinned = [core for stage in result["stages"] for core in stage["cores"]]
    assert set(pinned) == set(available_cores())
    assert len(pinned) == max(3, len(available_cores()))


def test_the_figures_agree_with_each_other(result):
    latency, (baseline,) = result["latency_ms"], result["baselines"]
    assert 0 < latency["p50"] <= latency["p95"] <= latency["p99"]
    assert (
        min(result["throughput_by_round"])
        <= result["throughput"]
        <= max(result["throughput_by_round"])
    )
    assert result["speedup"] == pytest.approx(result["throughput"] / baseline["throughput"])
    assert result["input_shapes"]["image"] == [8, 28, 28, 1]
    for stage in result["stages"]:
        assert min(stage["compute_ms"], stage["transfer_ms"], stage["waiting_ms"]) > 0
        assert stage["peak_memory_bytes"] > stage["memory_above_idle_bytes"] > 0


def test_the_timeline_keeps_each_batch_in_stage_order(result):
    spans = {(s["batch"], s["stage"]): s for s in result["timeline"] if s["action"] == "compute"}
    assert len(spans) >= 8 * 3
    for (batch, stage), span in spans.items():
        assert stage == 0 or spans[batch, stage - 1]["end_ms"] <= span["start_ms"]


def test_cores_follow_the_load():
    assert share_cores([3, 1], [0, 1, 2, 3]) == [[0, 1, 2], [3]]
    assert share_cores([1, 5, 2], [4, 7]) == [[7], [4], [7]]


def test_senseless_parameters_are_refused(zoo):
    assert refusal(partitioner.benchmark, zoo("fc"), seconds=0).code == "invalid_parameter"
    assert refusal(partitioner.benchmark, zoo("fc"), batch_size=10**9).code == "limit_exceeded"
