"""Benchmarks where memory is short. The processes are real, and what is free is given."""

import psutil
import pytest

import partitioner
from partitioner import Plan
from partitioner.cli.text import show
from partitioner.execution.benchmark import room, runner
from partitioner.execution.headroom import Headroom
from tests.support.models import noise, refusal
from tests.support.onnx_models import onnx_file

MIB = 1024**2
SUM = "m (float[N, 2048] x) => (float[N, 2048] y) {a = MatMul(x, w) y = Neg(a)}"


class Events(partitioner.progress.Progress):
    """Kills the baseline's process after each of its first `kills` rounds."""

    def __init__(self, kills=0):
        super().__init__()
        self.kills, self.notices, self.series, self.most_processes = kills, [], [], 0

    def emit(self, kind, data):
        if kind == "notice":
            self.notices.append(data["message"])
        if kind != "metric":
            return
        self.series.append(data["series"])
        # Each process of a pipeline holds channels. They were started in order, the driver last.
        family = [p for p in psutil.Process().children(True) if "fork_server" in _command(p)]
        servers = [p for p in family if p.ppid() == psutil.Process().pid]
        running = sorted(
            (p for p in family if p.parent() in servers), key=lambda p: (p.create_time(), p.pid)
        )
        self.most_processes = max(self.most_processes, len(running))
        if self.kills and (data["series"], data["round"]) == ("unsplit", 1):
            self.kills -= 1
            running[-2].kill()


def _command(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """16 MiB of weights."""
    return partitioner.load(onnx_file(tmp_path_factory.mktemp("sum"), SUM, w=noise(2048, 2048)))


@pytest.fixture
def bench(model, monkeypatch):
    def run(free, events=None, **options):
        for module in (runner, room):
            monkeypatch.setattr(module, "headroom", lambda: free)
        plan = Plan.whole(model, "onnxruntime-int4")
        return partitioner.benchmark(model, plan, seconds=0.1, progress=events, **options)

    return run


@pytest.mark.parametrize(
    ("free", "words"),
    [(Headroom(110 * MIB), "110 MiB is available"), (Headroom(2**40, 110 * MIB), "(ulimit)")],
)
def test_a_baseline_that_would_not_fit_is_skipped_with_the_reason(bench, free, words):
    result = bench(free, events := Events())
    assert result["throughput"] > 0
    assert (result["speedup"], result["baselines"]) == (None, [])
    assert set(events.series) == {"pipeline"}
    unsplit, *others = result["skipped_baselines"]
    assert unsplit["needed_bytes"] > unsplit["available_bytes"] == 110 * MIB
    assert [other["name"] for other in others] == ["fastest", "replicas"]
    for text in (result["summary"], show("bench", result)):
        assert words in text
        assert "times" not in text


def test_what_only_fits_alone_runs_alone(bench):
    result = bench(Headroom(126 * MIB), events := Events(), baselines="unsplit", sweep=[2, 384])
    (baseline,) = result["baselines"]
    assert events.series == ["pipeline"] * 3 + ["unsplit"] * 3
    assert events.most_processes == 2  # one stage and the driver
    assert not baseline["took_turns"]
    assert result["speedup"] == result["throughput"] / baseline["throughput"]
    swept = [(point["name"], point["batch_size"]) for point in result["sweep"]]
    assert swept == [("pipeline", 2), ("unsplit", 2), ("pipeline", 384)]
    assert any("not in turns" in notice for notice in events.notices)
    assert any("For batches of 384" in notice for notice in events.notices)


def test_a_baseline_that_dies_is_tried_alone_and_then_given_up(bench):
    result = bench(Headroom(2**40), events := Events(kills=2), baselines="unsplit")
    assert events.kills == 0
    assert result["throughput"] > 0
    assert result["speedup"] is None
    assert "memory runs out" in result["skipped_baselines"][0]["reason"]


def test_a_plan_whose_weights_do_not_fit_is_refused_before_it_starts(bench):
    error = refusal(bench, Headroom(MIB))
    assert error.code == "out_of_memory"
    assert "2.56 MiB of weights, and 1 MiB of memory" in error.detail
