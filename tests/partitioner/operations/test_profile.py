"""Profiles, with real runtimes."""

import keras
import numpy as np
import pytest
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.execution.processes import launcher
from partitioner.execution.profiling import whole
from partitioner.execution.profiling.attribution import Operator, are_named, attribute
from partitioner.execution.profiling.shares import share_out
from partitioner.operations import profile as profiling
from partitioner.plan.costs import COPY_SECONDS_PER_BYTE
from partitioner.plan.runtimes import RUNTIMES
from partitioner.plan.summary import DISTURBED, summarise_plan
from tests.support.models import noise
from tests.support.onnx_models import onnx_file


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def fewest_turns(monkeypatch):
    monkeypatch.setattr("partitioner.execution.profiling.segments._TIMING_SECONDS", 0)
    monkeypatch.setattr("partitioner.operations.proposing.trials._MEASURING_SECONDS", 0.3)


def test_a_profile_is_cached_by_batch_size_and_then_drives_the_estimates(zoo, monkeypatch):
    model, time_rounds = zoo("fc"), whole.time_rounds

    def thrice(*given):
        """On a busy machine, both passes of so small a model can seem faster than one."""
        timed, disturbance = time_rounds(*given)
        for times in (times for by_bundle in timed for times in by_bundle):
            times[:, 1] = 3 * times[:, 0]
        return timed, disturbance

    monkeypatch.setattr(whole, "time_rounds", thrice)
    result = partitioner.profile(model, "tf", batch_size=4, training=True)
    (found,) = result["targets"]
    assert len(found["forward_ms"]) == len(found["backward_ms"]) == len(result["nodes"])
    assert 0 < sum(found["forward_ms"]) < found["total_ms"]
    assert result["nodes"] == [node.id for node in model.graph.operations]
    assert found["backward_ms"] == pytest.approx([2 * ms for ms in found["forward_ms"]])
    plan = Plan.from_markers(model)
    basis = summarise_plan(model.graph, plan, 4, training=True)["basis"]
    assert basis.removesuffix(DISTURBED) == "estimated from a profile"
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
        "openvino",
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
        [light] l = MatMul(x, narrow) [first] a = Relu(l)
        [heavy] h = MatMul(a, wide) [last] y = Relu(h)
    }"""
    weights = {"narrow": noise(256, 256), "wide": noise(256, 50 * 256)}
    model = partitioner.load(onnx_file(tmp_path, text, **weights))
    few, many = (partitioner.profile(model, batch_size=size) for size in (8, 400))
    small, large = few["targets"][0], many["targets"][0]
    assert (many["batch_size"], large["target"]) == (400, "onnxruntime")
    assert (large["failure"], large["backward_ms"]) == (None, None)
    assert large["total_ms"] > 5 * small["total_ms"]
    for found in reversed(many["targets"]):
        assert found["method"] == "operators"
        times = dict(zip(many["nodes"], found["forward_ms"], strict=True))
        assert times["heavy"] > 5 * times["light"] > 0
    # The estimate is the whole model's time, and the price of handing its tensors over.
    (stage,) = summarise_plan(model.graph, Plan.whole(model), 400, threads=[1])["stages"]
    copying_ms = 400 * (256 + 12800) * 4 * COPY_SECONDS_PER_BYTE * 1e3
    assert stage["time_ms"] == pytest.approx(large["total_ms"] + copying_ms, abs=0.5)
    assert sum(times.values()) <= large["total_ms"] * (1 + 1e-9)


def lopsided():
    """The second layer does fifty times the work of the first, and the last has its name."""
    steps = [layers.Dense(256, "relu", name="dense"), layers.Dense(12800, name="dense_1")]
    steps += [layers.Activation("relu", name="act"), layers.Dense(1, name="dense_1_1")]
    return partitioner.load(keras.Sequential([keras.Input((256,)), *steps]))


def test_converted_files_are_cut_and_their_times_find_the_keras_layers(monkeypatch):
    monkeypatch.delattr("partitioner.execution.profiling.subjects.in_own_segments")
    result = partitioner.profile(lopsided(), ["litert", "onnxruntime", "openvino"], batch_size=200)
    for found in result["targets"]:
        times = dict(zip(result["nodes"], found["forward_ms"], strict=True))
        assert max(times, key=times.get) == "dense_1", found
        assert times["dense_1"] > 5 * times["dense"] > 0


def test_auto_times_a_loser_only_whole_and_a_request_for_it_times_it_in_full(zoo, monkeypatch):
    # TensorFlow takes some hundred microseconds for a call, and the others some tens.
    model = zoo("fc")
    found = sorted(partitioner.profile(model)["targets"], key=lambda t: t["total_ms"])
    assert found[0]["method"] == "segments"
    methods = {t["target"]: t["method"] for t in found}
    assert (methods["tf"], methods["litert"]) == ("whole", "segments")
    assert partitioner.profile(model, "tf")["targets"][0]["method"] == "segments"
    monkeypatch.delattr(launcher, "fork")
    assert len(partitioner.profile(model)["targets"]) == len(methods)


def test_operators_are_traced_through_fusions_and_nameless_ones(tmp_path):
    text = """g (float[N, 8] x) => (float[N, 8] y) {
        a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) d = Tanh(c) y = Neg(d)
    }"""
    graph = partitioner.load(onnx_file(tmp_path, text, w=noise(8, 8), v=noise(8, 8))).graph
    operators = [
        Operator(["Reorder_kernel_time"], 1.0),
        Operator(["b_nchwc_kernel_time"], 7.0),
        Operator(["scope/c/MatMulScaleFusion/", "d:0"], 11.0),
        Operator(["Transpose__12"], 1.0),
    ]
    assert are_named(graph, operators)
    assert not are_named(graph, [*operators, Operator(["Convolution_114"], 5.0)])
    seconds = attribute(graph, operators, np.array([3.0, 1, 4, 1, 1]))
    assert seconds.tolist() == pytest.approx([6, 2, 8, 2, 2])


def test_a_job_keeps_auto_so_that_it_may_drop_a_runtime(zoo):
    graph = zoo("lenet5").graph
    plan = Plan.from_cuts(graph, ["pool1"], ["tf", "auto"])
    spec = profiling.Spec.for_job(graph, plan, {"model": zoo("lenet5")})
    assert list(spec.target_names) == ["tf", "auto"]
    assert {"xla", "litert"} <= {target.target for target in spec.rivals(graph)}
