"""Which baselines are run, which are remembered, and whose the gain is."""

from dataclasses import replace

import pytest

import partitioner
from partitioner import Plan
from partitioner.cli.text import show
from partitioner.data.sampling import batch_of
from partitioner.execution.benchmark import contest, estimating, rivals, trust
from partitioner.execution.benchmark.baseline import gains_of
from partitioner.execution.benchmark.earlier import Earlier
from partitioner.execution.benchmark.rivals import Rival
from partitioner.execution.reuse.shelf import Shelf
from partitioner.execution.workload import workload
from partitioner.plan.profiles import Profile
from partitioner.progress import Progress
from tests.support.models import noise
from tests.support.onnx_models import onnx_file

TEXT = "g (float[N, 64] x) => (float[N, 64] y) { a = MatMul(x, w) y = Relu(a) }"


class Events(Progress):
    def __init__(self):
        super().__init__()
        self.series, self.messages = [], []

    def emit(self, kind, data):
        self.series += [data["series"]] if kind == "metric" else []
        self.messages.append(data.get("message", ""))


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))
    model = partitioner.load(onnx_file(tmp_path, TEXT, w=noise(64, 64)))
    with workload(model, batch_of(model, 1), 1, Progress()) as own:
        yield own


def test_a_runtime_is_measured_once_and_one_far_behind_only_the_first_time(work, monkeypatch):
    def bench(**options):
        events, plan = Events(), Plan.from_cuts(work.model, ["a"], "openvino")
        result = partitioner.benchmark(work.model, plan, seconds=0.03, progress=events, **options)
        return result, {baseline["name"]: baseline for baseline in result["baselines"]}, events

    def keep_a_clear_race():
        roles = rivals.roles_for(work, Plan.whole(work.model), True)
        rates = {r: 9.0 if r.target == "openvino" else 1.0 for own in roles.values() for r in own}
        with Shelf(work.model.source, work.progress) as shelf:
            Earlier(work, shelf).keep_rates(rates)

    # Whatever this machine's load and speed, it counts as quiet, and any runtime as far behind.
    monkeypatch.setattr(trust, "warning", lambda *_: None)
    monkeypatch.setattr(contest, "FAR_BEHIND", 0)
    monkeypatch.setattr(estimating, "learn", lambda *given: learnt.append(given))
    learnt = []
    keep_a_clear_race()
    result, first, events = bench(remeasure=True)
    assert len(learnt) == 1
    assert "Trying the unsplit model on OpenVINO" in events.messages
    ran = [baseline for baseline in first.values() if "same_as" not in baseline]
    assert len({baseline["label"] for baseline in ran}) == len(ran)
    singles = [baseline for name, baseline in first.items() if name != "replicas"]
    assert first["fastest"]["throughput"] == max(each["throughput"] for each in singles)
    gains, (openvino,) = result["gains"], [b for b in singles if b["target"] == "openvino"]
    assert gains["cut"] == pytest.approx(result["throughput"] / openvino["throughput"])
    assert gains["cut"] * gains["runtime"] == pytest.approx(result["speedup"])
    assert f"{gains['runtime']:.2f} from OpenVINO" in result["summary"]

    keep_a_clear_race()
    result, again, events = bench()
    assert "unsplit" not in events.series
    assert not any(message.startswith("Trying") for message in events.messages)
    assert again["unsplit"]["throughput"] == first["unsplit"]["throughput"]
    assert "(measured earlier)" in result["summary"]
    assert f"measured on {again['unsplit']['measured_at'][:10]}" in show("bench", result)
    assert any("`remeasure`" in message for message in events.messages)
    with Shelf(work.model.source, work.progress) as shelf:
        assert Earlier(replace(work, feeds=batch_of(work.model, 2)), shelf).unsplit() is None

    monkeypatch.setattr(contest, "FAR_BEHIND", 1e9)  # it has caught up, and is in no race
    keep_a_clear_race()
    _, last, _ = bench()
    assert last["fastest"]["throughput"] >= last["unsplit"]["throughput"]
    with Shelf(work.model.source, work.progress) as shelf:
        assert Earlier(work, shelf).unsplit() is None


def test_profiles_keep_only_those_far_behind_out_of_the_race(work, monkeypatch):
    found = {
        "litert": Profile([], total=1.0, parallel_share=0.0),
        "openvino": Profile([], total=1.5, parallel_share=1.0),
        "tf": Profile([], total=9.0, parallel_share=1.0),
        "xla": Profile([], failure="It cannot be compiled."),
        "tf-gpu": Profile([], total=9.0, disturbance="Other programs were at work."),
    }
    monkeypatch.setattr(rivals.profiles, "find", lambda _, name, *rest: found.get(name))
    monkeypatch.setattr(rivals, "available_cores", lambda: [0, 1, 2, 3])

    def entered(copies):
        everyone = [Rival(name, copies) for name in (*found, "onnxruntime")]
        return [rival.target for rival in rivals.worth_racing(work, everyone, {})]

    assert entered(1) == ["openvino", "tf-gpu", "onnxruntime"]
    assert entered(4) == ["litert", "tf-gpu", "onnxruntime"]


def test_fewer_bits_are_never_credited_to_the_cut(work):
    plan = Plan.from_cuts(work.model, ["a"], ["onnxruntime-int8", "openvino"])
    roles = rivals.roles_for(work, plan, True)
    assert roles["same_runtime"] == [Rival("onnxruntime"), Rival("openvino")]
    assert roles["same_precision"] == [Rival("onnxruntime-int8")]
    baselines = {
        "unsplit": {"target": "onnxruntime", "throughput": 10},
        "same_runtime": {"target": "openvino", "throughput": 20},
    }
    assert gains_of(66, plan, baselines) is None
    baselines["same_precision"] = {"target": "onnxruntime-int8", "throughput": 60}
    gains = gains_of(66, plan, baselines)
    assert (gains["runtime"], gains["precision"], gains["cut"]) == pytest.approx((2, 3, 1.1))
