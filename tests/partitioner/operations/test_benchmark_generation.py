"""Benchmarks of models that generate, or keep other state."""

import json
import mmap

import numpy as np
import psutil
import pytest

import partitioner
from partitioner import Plan
from partitioner.cli.text import show
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark import runner
from partitioner.execution.benchmark.contenders import pipeline_contender
from partitioner.execution.benchmark.generation import contest
from partitioner.execution.benchmark.generation.load import Load
from partitioner.execution.benchmark.generation.measure import measure_streams
from partitioner.execution.benchmark.generation.paging import page_in
from partitioner.execution.headroom import Headroom
from partitioner.execution.workload import workload
from partitioner.operations import benchmark
from partitioner.plan.generation import stage_memory
from partitioner.runtime.cores import available_cores
from tests.decoders import write_decoder
from tests.support.models import noise
from tests.support.onnx_models import onnx_file

BRIEF = {"prompt_tokens": 20, "new_tokens": 6, "seconds": 0.01}


class Events(partitioner.progress.Progress):
    def __init__(self):
        super().__init__()
        self.seen = {"metric": [], "notice": [], "progress": [], "figure": []}

    def emit(self, kind, data):
        self.seen.get(kind, []).append(data)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return partitioner.load(write_decoder(tmp_path_factory.mktemp("decoder")))


@pytest.fixture(scope="module")
def plan(model):
    return Plan.from_cuts(model, ["layers.1.out"], "onnxruntime-int8")


@pytest.fixture(scope="module")
def events():
    return Events()


@pytest.fixture(scope="module")
def result(model, plan, events):
    return partitioner.benchmark(model, plan, streams=3, context=600, progress=events, **BRIEF)


def test_streams_are_swept_beside_the_unsplit_model_in_the_same_precision(result, events):
    (unsplit,) = result["baselines"]
    assert unsplit["target"] == "onnxruntime-int8"
    assert result["speedup"] == pytest.approx(result["throughput"] / unsplit["throughput"])
    for name, run in (("pipeline", result), ("unsplit", unsplit)):
        alone, _, loaded = points = run["by_streams"]
        assert [point["streams"] for point in points] == [1, 2, 3]
        assert run["throughput"] == loaded["throughput"]
        assert run["prompt_tokens_per_second"] == loaded["prompt_tokens_per_second"]
        assert run["latency_ms"] == alone["time_between_tokens_ms"]
        for point in points:
            conversations = point["time_to_first_token_ms"]["count"]
            assert point["time_between_tokens_ms"]["count"] == 5 * conversations
            assert len(point["token_gaps_ms"]) == 5
        live = [m for m in events.seen["metric"] if (m["series"], m["streams"]) == (name, 3)]
        assert [metric["throughput"] for metric in live] == run["throughput_by_round"]
    (first,) = events.seen["figure"]
    assert (first["streams"], first["throughput"] > 0) == (3, True)
    assert result["trusted"] == (result["warning"] is None)
    assert 0 <= result["interference"]["share"] <= 1
    # One stream's gaps all lie within the time that its throughput counts.
    assert result["by_streams"][0]["throughput"] <= 1.001e3 / np.mean(result["latencies_ms"])
    assert json.loads(json.dumps(result)) == result


def test_few_streams_are_one_batch_on_all_cores(result):
    first, second = result["stages"]
    assert first["pid"] != second["pid"]
    for stage in result["stages"]:
        assert (stage["mean_batch"], stage["threads"]) == (3, len(available_cores()))
        assert 0 < stage["busy_share"] <= 1
    assert {span["stage"] for span in result["timeline"]} == {0, 1}


@pytest.mark.skipif(len(available_cores()) < 2, reason="needs two cores")
def test_stages_share_the_cores_and_many_streams_out(model, plan):
    with workload(model, batch_of(model, 1), 1, Events()) as work:
        pipeline = pipeline_contender(work, "pipeline", plan)
        (run,) = measure_streams(work.progress, [pipeline], Load(4, 8, 8, 12), 0, [8])
    first, second = run.stages
    assert sorted(first["cores"] + second["cores"]) == available_cores()
    assert 1 < first["mean_batch"] <= 4


def test_memory_is_measured_and_predicted_for_the_context_that_was_filled(
    result, model, plan, events
):
    load = {"prompt_tokens": 20, "new_tokens": 6, "streams": 3, "context": 600}
    assert result["generation"] == load
    predicted = [stage["predicted_memory_bytes"] for stage in result["stages"]]
    assert predicted == stage_memory(model.graph, plan, 600, 3)
    updates = events.seen["progress"]
    assert "Filling 3 streams to 600 tokens" in updates[-1]["message"]
    assert "3 streams filled to 600 tokens" in show("bench", result)


def test_mapped_weights_count_in_full_however_few_rows_were_read(tmp_path):
    (path := tmp_path / "table").write_bytes(bytes(2**23))
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ):
        page_in(tmp_path)
        (region,) = (each for each in psutil.Process().memory_maps() if each.path == str(path))
    assert region.rss == 2**23


def test_with_one_stream_each_stage_has_all_cores_and_links_delay_each_token(tmp_path, monkeypatch):
    model = partitioner.load(write_decoder(tmp_path, fused=False))
    targets = ["onnxruntime", "onnxruntime,latency=10", "onnxruntime,threads=1"]
    plan = Plan.from_cuts(model, ["layers.0.out", "layers.2.out"], targets)
    monkeypatch.setattr(runner, "headroom", lambda: Headroom(1, 1))
    result = partitioner.benchmark(model, plan, **BRIEF)

    cores = len(available_cores())
    assert [stage["threads"] for stage in result["stages"]] == [cores, cores, 1]
    assert [stage["mean_batch"] for stage in result["stages"]] == [1, 1, 1]
    assert result["basis"] == "emulated"
    assert min(result["latencies_ms"]) >= 20
    assert result["generation"]["context"] == 26
    assert (result["speedup"], result["skipped_baselines"][0]["name"]) == (None, "unsplit")
    assert "Only 1 of the 3 stages" in result["summary"]


@pytest.mark.slow
def test_more_streams_than_the_channels_hold_all_finish(model):
    plan = Plan.from_cuts(model, ["layers.1.out"])
    with workload(model, batch_of(model, 1), 1, Events()) as work:
        pipeline = pipeline_contender(work, "pipeline", plan)
        (run,) = measure_streams(work.progress, [pipeline], Load(2, 2, 400, 4), 0, [400])
    assert run.figures["loaded_latency_ms"]["count"] == 3 * 400


def test_a_batch_size_or_arrays_still_time_single_calls(model):
    plan, events = Plan.from_cuts(model, ["layers.1.out"]), Events()
    result = partitioner.benchmark(
        model, plan, batch_size=2, seconds=0.01, baselines="unsplit", progress=events
    )
    assert "generation" not in result
    assert result["input_shapes"]["past_key_values.0.key"] == [2, 2, 32, 16]
    assert result["stages"][0]["predicted_memory"]["tensor_bytes"] < 10**6  # no conversations
    assert any("single calls" in notice["message"] for notice in events.seen["notice"])

    fed = partitioner.load(model, inputs=batch_of(model, 1))
    assert benchmark.Spec(model=fed).load_for(fed) is None
    assert benchmark.Spec(model=fed, streams=2).load_for(fed) == Load(64, 64, 2, 128)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            {"prompt_tokens": 1000, "new_tokens": 25},
            "1,000 + 25 tokens, and the context holds 1,024",
        ),
        ({"prompt_tokens": 99, "context": 100}, "or raise `context`"),
        ({"context": 2000}, "1,024 tokens at most"),
        ({"streams": 2, "batch_size": 2}, "give `streams`"),
        ({"new_tokens": 1}, "2 or more"),
    ],
)
def test_a_load_that_cannot_be_run_is_refused(model, plan, options, words):
    with pytest.raises(partitioner.StagecutError) as refused:
        partitioner.benchmark(model, plan, **options)
    assert words in refused.value.detail


def test_caches_that_cannot_fit_are_refused_before_anything_is_written(model, plan, monkeypatch):
    monkeypatch.setattr(contest, "headroom", lambda: Headroom(10**8, 10**8))
    with pytest.raises(partitioner.StagecutError, match=r"1,?024 streams of 1,024 tokens"):
        partitioner.benchmark(model, plan, streams=1024, context=1024)


@pytest.mark.parametrize(
    ("given", "lengths"),
    [((None, None, 40), (20, 20)), ((30, None, 40), (30, 10)), ((None, 1000, None), (24, 1000))],
)
def test_lengths_that_are_left_out_fit_the_context(model, given, lengths):
    load = Load.of(model.graph, *given[:2], None, given[2])
    assert (load.prompt_tokens, load.new_tokens) == lengths


def test_paired_state_stays_in_its_stage_and_crosses_no_link(tmp_path):
    text = """g (float[N, 4] x, float[N, 250000] h) => (float[N, 4] y, float[N, 250000] next) {
        next = Relu(h) m = ReduceMean<keepdims = 1>(next) a = Add(x, m) y = MatMul(a, w) }"""
    model = partitioner.load(onnx_file(tmp_path, text, w=noise(4, 4)), state={"h": "next"})
    plan = Plan.from_cuts(model, ["a"], "onnxruntime,bandwidth=8")
    result = partitioner.benchmark(model, plan, seconds=0.01, baselines="unsplit")
    # On this link, the state would take a second each way.
    assert result["stages"][0]["transfer_ms"] < 1000
    with pytest.raises(partitioner.StagecutError, match="not a language model"):
        partitioner.benchmark(model, plan, new_tokens=4)
