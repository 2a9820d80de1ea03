"""What later estimates learn from a benchmark."""

from types import SimpleNamespace

import pytest

import partitioner
from partitioner import Plan
from partitioner.execution.benchmark import estimating
from partitioner.plan import profiles
from partitioner.plan.profiles import Profile
from partitioner.plan.summary import summarise_plan
from tests.support.models import noise
from tests.support.onnx_models import onnx_file

TEXT = """g (float[N, 8] x) => (float[N, 8] y) {
    a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) y = Tanh(c)
}"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return partitioner.load(onnx_file(folder, TEXT, w=noise(8, 8), v=noise(8, 8)))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path))


def profile(model, runtime, seconds):
    profiles.keep(model.graph, runtime, 1, False, Profile([seconds] * 4, total=4 * seconds))


def ran(plan, times, throughput, cores=([0], [1])):
    stages = [
        {"cores": own, "compute_ms": time, "transfer_ms": 0.0}
        for time, own in zip(times, cores, strict=True)
    ]
    contender = SimpleNamespace(plan=plan)
    return SimpleNamespace(contender=contender, stages=stages, figures={"throughput": throughput})


def learn(model, measured):
    estimating.learn(model.graph, measured, estimating.as_it_ran(model.graph, measured, 1))
    return estimating.as_it_ran(model.graph, measured, 1)


def times(model, plan):
    return [stage["time_ms"] for stage in summarise_plan(model.graph, plan)["stages"]]


@pytest.mark.parametrize("is_profiled", [True, False])
def test_the_next_estimate_is_what_was_measured(model, is_profiled):
    if is_profiled:
        profile(model, "onnxruntime", 0.005)
    plan = Plan.from_cuts(model, ["b"])
    for measured in (ran(plan, [10, 40], 24), ran(plan, [30, 15], 32)):
        estimate = learn(model, measured)
        assert estimate["throughput"] == pytest.approx(measured.figures["throughput"], rel=0.01)
        first, second = (stage["time_ms"] for stage in estimate["stages"])
        own = [stage["compute_ms"] for stage in measured.stages]
        assert first / second == pytest.approx(own[0] / own[1], rel=0.05)
    assert "corrected by a benchmark" in estimate["basis"]
    assert "corrected" not in summarise_plan(model.graph, plan, batch_size=2)["basis"]


def test_a_slow_minute_changes_neither_the_runtime_nor_the_cut(model):
    profile(model, "onnxruntime", 0.005)
    profile(model, "openvino", 0.006)
    plan = Plan.from_cuts(model, ["b"])
    learn(model, ran(plan, [20.5, 20], 48))
    first, second = times(model, plan)
    assert first == pytest.approx(second, rel=1e-3)
    assert Plan.balanced(model, 2, "auto") == Plan.from_cuts(model, ["b"], "onnxruntime")


def test_a_new_profile_replaces_the_correction(model):
    plan = Plan.from_cuts(model, ["b"])
    learn(model, ran(plan, [100, 100], 10))
    profile(model, "onnxruntime", 0.005)
    assert times(model, plan) == pytest.approx([10, 10], abs=0.5)


def test_stages_that_shared_a_core_are_not_taken_for_slow(model):
    profile(model, "onnxruntime", 0.005)
    plan = Plan.from_cuts(model, ["b"])
    learn(model, ran(plan, [20, 20], 49, cores=([0], [0])))
    assert times(model, plan) == pytest.approx([10, 10], abs=0.5)


def test_over_a_link_what_no_stage_times_is_not_taken_for_saved(model):
    profile(model, "onnxruntime", 1e-5)
    plain = Plan.from_cuts(model, ["b"])
    before = times(model, plain)
    for link in ("link=wifi", "latency=500"):
        linked = Plan.from_cuts(model, ["b"], f"onnxruntime,{link}")
        assert "corrected" in learn(model, ran(linked, [0.02, 0.02], 100))["basis"]
        assert times(model, plain) == pytest.approx(before, rel=0.01)


def test_coding_and_waiting_for_a_core_are_not_taken_for_the_nodes_time(model):
    profile(model, "onnxruntime", 0.005)
    linked = Plan.from_cuts(model, ["b"], "onnxruntime,link=wifi")
    slow = Plan.from_cuts(model, ["b"], "onnxruntime,slowdown=8")
    for measured in (
        ran(linked.with_transfers({1: "float16"}), [30, 30], 30),
        ran(linked, [20, 20], 30, cores=([0], [0])),
        ran(slow, [80, 80], 12, cores=([0], [0])),
    ):
        estimate = learn(model, measured)
        assert "corrected" not in estimate["basis"]
    assert estimate["throughput"] == pytest.approx(12.5, rel=0.01)


def test_an_estimate_names_a_disturbed_profile_until_a_benchmark_corrects_it(model):
    plan = Plan.from_cuts(model, ["b"])
    profile(model, "onnxruntime", 0.005)
    assert summarise_plan(model.graph, plan)["basis"] == "estimated from a profile"
    disturbed = Profile([0.005] * 4, total=0.02, disturbance="Other programs were at work.")
    profiles.keep(model.graph, "onnxruntime", 1, False, disturbed)
    assert "cannot be trusted" in summarise_plan(model.graph, plan)["basis"]
    corrected = learn(model, ran(plan, [10, 40], 24))
    assert corrected["basis"] == "estimated from a profile, and corrected by a benchmark"
