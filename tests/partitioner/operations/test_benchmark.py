import json
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

import partitioner
from partitioner import Plan
from partitioner.cli.text import show
from partitioner.execution.benchmark import estimating
from partitioner.execution.cores import share_cores
from partitioner.runtime.cores import available_cores
from tests.support.models import noise, refusal
from tests.support.onnx_models import onnx_file


class Events(partitioner.progress.Progress):
    def __init__(self):
        super().__init__()
        self.metrics, self.told = [], []

    def emit(self, kind, data):
        self.told.append((kind, data.get("message")))
        if kind == "metric":
            self.metrics.append(data)


@pytest.fixture(scope="module")
def events():
    return Events()


@pytest.fixture(scope="module")
def result(zoo, events):
    model = zoo("multi-input")
    plan = Plan.from_markers(model, ["litert", "tf", "onnxruntime"])
    return partitioner.benchmark(
        model, plan, batch_size=8, seconds=0.5, baselines="unsplit", progress=events
    )


def test_each_stage_is_a_process_of_its_own_on_its_own_cores(result):
    assert [stage["target"] for stage in result["stages"]] == ["litert", "tf", "onnxruntime"]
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


def test_percentiles_and_live_metrics_come_from_the_same_rounds(result, events):
    (baseline,) = result["baselines"]
    for name, figures in (("pipeline", result), ("unsplit", baseline)):
        rounds = [(m["round"], m["throughput"]) for m in events.metrics if m["series"] == name]
        assert rounds == list(enumerate(figures["throughput_by_round"], 1))
        assert len(rounds) == 3
        shown, latency = figures["latencies_ms"], figures["latency_ms"]
        assert 3 * 4 <= len(shown) <= min(500, latency["count"])
        if len(shown) == latency["count"]:
            percentiles = [latency[key] for key in ("p50", "p95", "p99")]
            assert np.percentile(shown, (50, 95, 99)) == pytest.approx(percentiles, abs=1e-4)
    assert [metric["series"] for metric in events.metrics] == ["pipeline", "unsplit"] * 3


def test_the_pipelines_figure_comes_before_any_baseline_is_prepared(result, events):
    (first,) = (n for n, (kind, _) in enumerate(events.told) if kind == "figure")
    assert "samples/s" in events.told[first][1]
    assert events.told.index(("progress", "Preparing the baselines")) > first
    assert "metric" not in dict(events.told[:first])
    # Only TensorFlow was run unsplit, so the other runtimes' part is not known.
    assert result["gains"] is None
    assert "the cut is not the only cause" in result["summary"]


def test_busy_cores_are_named_and_nothing_is_learnt_from_them(tmp_path, monkeypatch):
    text = "g (float[N, 512] x) => (float[N, 512] y) { a = MatMul(x, w) y = MatMul(a, w) }"
    model = partitioner.load(onnx_file(tmp_path, text, w=noise(512, 512)))
    monkeypatch.setattr(estimating, "learn", lambda *_: pytest.fail("It has learnt."))

    class Busy(Events):
        def emit(self, kind, data):
            super().emit(kind, data)
            for _ in range(2 * len(available_cores()) if kind == "figure" else 0):
                # Linux may share the cores out by session.
                loop = subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True)
                running.enter_context(loop)
                running.callback(loop.kill)

    with ExitStack() as running:
        options = {"batch_size": 64, "seconds": 0.3, "baselines": "unsplit", "progress": Busy()}
        result = partitioner.benchmark(model, Plan.from_cuts(model, ["a"]), **options)
    assert not result["trusted"]
    assert result["interference"]["others"] > 0.3
    assert "other programs took" in (warning := result["warning"])
    assert ("notice", warning) in options["progress"].told
    assert warning in result["summary"]
    assert warning in show("bench", result)


def test_only_a_tensorflow_stage_holds_tensorflow_when_idle(result):
    litert, tensorflow, onnx = (
        stage["peak_memory_bytes"] - stage["memory_above_idle_bytes"] for stage in result["stages"]
    )
    assert tensorflow > 1.5 * max(litert, onnx)


def test_a_stage_with_fifty_times_the_work_is_measured_and_predicted_as_far_slower(tmp_path):
    products = " ".join(f"t{n + 1} = MatMul(t{n}, w)" for n in range(51))
    text = f"g (float[N, 512] t0) => (float[N, 512] t51) {{ {products} }}"
    model = partitioner.load(onnx_file(tmp_path, text, w=noise(512, 512) / 512**0.5))
    plan = Plan.from_cuts(model, ["t1"])
    result = partitioner.benchmark(model, plan, batch_size=64, seconds=0.3, baselines="unsplit")
    light, heavy = result["stages"]
    for figure in ("compute_ms", "predicted_ms"):
        assert heavy[figure] > 5 * light[figure]
    assert light["waiting_ms"] > light["compute_ms"]
    assert result["predicted_latency_ms"] == pytest.approx(
        light["predicted_ms"] + heavy["predicted_ms"]
    )
    if len(available_cores()) > 1:
        assert result["summary"].startswith("Stage 2's compute on ONNX Runtime limits")
        assert result["predicted_throughput"] == pytest.approx(64e3 / heavy["predicted_ms"])


def test_a_stage_without_a_link_does_one_thing_at_a_time(result):
    for stage in range(3):
        spans = [span for span in result["timeline"] if span["stage"] == stage]
        assert [s["action"] for s in spans] == ["transfer", "compute", "transfer"] * (
            len(spans) // 3
        )
        assert [s["batch"] for s in spans[::3]] == list(range(1, len(spans) // 3 + 1))
        moments = [span[key] for span in spans for key in ("start_ms", "end_ms")]
        assert moments == sorted(moments)


def test_the_timeline_keeps_each_batch_in_stage_order(result):
    spans = {(s["batch"], s["stage"]): s for s in result["timeline"] if s["action"] == "compute"}
    assert len(spans) >= 8 * 3
    for (batch, stage), span in spans.items():
        assert stage == 0 or spans[batch, stage - 1]["end_ms"] <= span["start_ms"]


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
    names = [baseline["name"] for baseline in result["baselines"]]
    assert names[:3] == ["unsplit", "fastest", "replicas"]
    share = result["throughput"] / max(baseline["throughput"] for baseline in result["baselines"])
    assert ("slower than not splitting" in result["summary"]) == (share <= 0.95)
    assert (result["stages"][1]["received_bytes"], result["stages"][1]["sent_bytes"]) == (320, 40)
    assert "Only the pipeline is slowed" in result["summary"]
    assert [p["batch_size"] for p in result["sweep"] if p["name"] == "pipeline"] == [2, 8]
    assert [p["name"] for p in result["sweep"]] == ["pipeline", "unsplit", "fastest"] * 2
    for point in result["sweep"][::3]:
        link_ms = 2.88 * point["batch_size"]
        assert point["latency_ms"]["p50"] >= 2 * 20 + link_ms
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["ph"] == "M"}
    parts = ("1 (litert)", "2 (litert)", "2 (receiving)", "2 (sending)")
    assert list(tracks.values()) == [f"Stage {part}" for part in parts]
    assert len(events) == 4 + len(result["timeline"])
    for track in tracks:
        spans = [e for e in events if (e["ph"], e["tid"]) == ("X", track)]
        moments = [moment for e in spans for moment in (e["ts"], e["ts"] + e["dur"])]
        assert moments == sorted(moments) != []


def test_cores_follow_the_load():
    assert share_cores([3, 1], [0, 1, 2, 3]) == [[0, 1, 2], [3]]
    assert share_cores([1, 5, 2], [4, 7]) == [[7], [4], [7]]


def test_senseless_parameters_are_refused(zoo):
    assert refusal(partitioner.benchmark, zoo("fc"), seconds=0).code == "invalid_parameter"
    assert refusal(partitioner.benchmark, zoo("fc"), batch_size=10**9).code == "limit_exceeded"
