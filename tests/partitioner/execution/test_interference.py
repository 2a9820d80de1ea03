"""Whose the cores were, on given counters. Real busy processes are in the benchmark's tests."""

import os

import psutil
import pytest

from partitioner.execution import counters
from partitioner.execution.benchmark import trust
from partitioner.execution.benchmark.driver import Rounds
from partitioner.execution.counters import Counters
from partitioner.execution.interference import between, explain, is_disturbed

NOTHING = dict.fromkeys(("idle", "on_disk", "stolen", "ran", "queued", "throttled", "faults"), 0)


def one_second(slowdown=1, counted=2, **after):
    """On two cores."""
    start = Counters(clock=0, counted=0, **NOTHING)
    return between([(start, Counters(clock=1, counted=counted, **NOTHING | after))], 2, slowdown)


@pytest.mark.parametrize(
    "counted",
    [
        pytest.param({"ran": 1.93, "idle": 0.05, "queued": 0.06, "stolen": 0.02}, id="quiet"),
        pytest.param({"ran": 1.98, "queued": 1.9}, id="four stages share the cores"),
        pytest.param({"ran": 1.85, "queued": 0.9}, id="a browser draws the rounds"),
        pytest.param({"ran": 1.0, "queued": 0.01}, id="another program has the spare core"),
        pytest.param({"ran": 0.02, "idle": 1.8, "queued": 0.02}, id="stages wait for a link"),
        pytest.param({"ran": 1.0, "on_disk": 1.0}, id="another program waits for the disk"),
        pytest.param({"ran": 1.0, "queued": 1.0, "counted": 0}, id="a sandbox books nothing"),
        pytest.param({"ran": 0.9, "idle": 0.6, "queued": None}, id="no queues are known"),
    ],
)
def test_what_does_no_harm_raises_no_alarm(counted):
    assert not is_disturbed(one_second(**counted))


@pytest.mark.parametrize(
    ("counted", "share", "words"),
    [
        ({"ran": 1.0, "queued": 1.0}, 0.5, "other programs"),
        ({"ran": 1.0, "queued": None}, 0.5, "other programs"),
        ({"ran": 0.06, "queued": 0.06, "slowdown": 10}, 0.5, "other programs"),
        ({"ran": 1.4, "stolen": 0.6}, 0.3, "virtual machine"),
        ({"ran": 0.5, "idle": 1.5, "throttled": 1.5, "queued": 1.5}, 0.75, "CPU limit"),
        ({"ran": 1.2, "on_disk": 0.8, "faults": 900}, 0.4, "from disk"),
    ],
)
def test_each_cause_is_measured_and_named(counted, share, words):
    found = one_second(**counted)
    assert found["share"] == pytest.approx(share, abs=0.01)
    assert words in explain(found)[0]


@pytest.mark.parametrize(
    ("membership", "folder", "stat"),
    [
        ("0::/pod/job", "pod", "nr_periods 9\nthrottled_usec 2500000"),
        ("2:cpuset:/\n1:cpu,cpuacct:/hidden", "cpu", "throttled_time 2500000000"),
    ],
)
def test_a_containers_throttling_is_read_from_its_files(
    tmp_path, monkeypatch, membership, folder, stat
):
    for name, text in (("self/cgroup", membership), (f"{folder}/cpu.stat", stat)):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(counters, "_PROC", tmp_path)
    monkeypatch.setattr(counters, "_GROUPS", tmp_path)
    found = counters.read([0], [psutil.Process()])
    assert (found.throttled, found.queued) == (pytest.approx(2.5), None)
    assert found.ran == pytest.approx(sum(os.times()[:2]), abs=0.5)


def test_rounds_that_disagree_are_not_trusted_but_one_of_many_may():
    def warning(*counts):
        figures = Rounds(None, [(count, 1.0) for count in counts]).figures([1.0], [1.0])
        return trust.warning([("the pipeline", figures)])

    assert warning(90, 100, 110) is None
    assert warning(40, *[100] * 20) is None
    assert "the rounds of the pipeline differ by 80%" in warning(60, 100, 140)
