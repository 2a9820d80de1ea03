"""A benchmark's stage, on a clock that only its own waiting moves."""

import os
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

import partitioner
from partitioner import Plan
from partitioner.execution.benchmark import stage
from partitioner.execution.benchmark.generation import ring
from partitioner.execution.benchmark.relay import in_turn
from partitioner.execution.benchmark.tally import Passage
from partitioner.execution.channels import Ends, Inbox, Outbox
from partitioner.plan.machine import Machine
from partitioner.progress import Progress
from partitioner.runtime.channel import open_channel
from partitioner.runtime.framing import Descriptor
from partitioner.runtime.generation.steps import Row, Step
from partitioner.runtime.pipeline import call_stage
from partitioner.runtime.transfer import received
from tests.support.models import assert_close, noise
from tests.support.onnx_models import onnx_file

WEIGHTS, X = noise(4, 100), noise(5, 4)
MODES = [stage.UNTIMED, stage.TIMED, stage.TRACED, stage.TRACED]
TEXT = "g (float[N, 4] x) => (float[N, 100] y) { a = MatMul(x, w) y = Relu(a) }"


def channel():
    def own(end):
        signals, memory = (Descriptor(os.dup(d.number)) for d in (end.signals, end.memory))
        return replace(end, signals=signals, memory=memory)

    with ExitStack() as owner:
        return [own(end) for end in open_channel(len(MODES) + 1, owner)]


@pytest.fixture
def clock(monkeypatch):
    """Its moments. The latest is the time."""
    moments = [0.0]
    for module in (stage, ring):
        monkeypatch.setattr(module, "now", lambda: max(moments))
        monkeypatch.setattr(module, "sleep_until", moments.append)
    return moments


@pytest.fixture
def first_stage(tmp_path, clock):
    """Runs it on a batch each `gap` seconds. Gives its run, and what it sent."""

    def run(targets, gap, weights=WEIGHTS, halved=()):
        model = partitioner.load(onnx_file(tmp_path, TEXT, w=weights))
        plan = Plan.from_cuts(model, ["a"], targets).with_half_transfer(halved)
        manifest = partitioner.split(model, plan, tmp_path / "bundle")
        (feeding, incoming), (outgoing, collecting) = channel(), channel()
        outbox, inbox = Outbox([(feeding, ("x",))]), Inbox([(collecting, ("a",))])
        for batch, mode in enumerate([*MODES, stage.STOP]):
            outbox.send((mode, batch, batch * gap), {"x": X})
        ends = Ends([(incoming, ("x",))], [(outgoing, ("a",))])
        ran = stage.serve_stage(Progress(), tmp_path / "bundle", manifest, 0, ends, ())
        return ran, [inbox.receive() for _ in MODES]

    return run


@pytest.mark.parametrize(("halved", "most"), [([], 2000), ([1], 1000)])
def test_a_link_charges_for_exactly_the_bytes_that_cross_it(first_stage, halved, most):
    run, ((tag, values), *_) = first_stage("onnxruntime,bandwidth=8,latency=20", 1, halved=halved)
    assert run["sent_bytes"] == values["a"].nbytes <= most
    assert_close(received(values["a"], "float32"), X @ WEIGHTS, 1e-3)
    link_ms = (X.nbytes + values["a"].nbytes) / 1e3  # 8 Mbit/s
    assert (run["compute_ms"], run["transfer_ms"]) == pytest.approx((0, link_ms))
    assert run["transfer_ms"] + run["waiting_ms"] == pytest.approx(1000)
    assert tag == pytest.approx([stage.UNTIMED, 0, (20 + link_ms + 20) / 1e3])
    assert [row[0] for row in run["trace"]] == [2, 3]


@pytest.mark.parametrize("compute_ms", [0.5, 5])
def test_the_period_is_the_longest_of_receiving_computing_and_sending(
    first_stage, clock, monkeypatch, compute_ms
):
    def slowly(*arguments):
        clock.append(max(clock) + compute_ms / 1e3)
        return call_stage(*arguments)

    monkeypatch.setattr(stage, "call_stage", slowly)
    run, sent = first_stage("onnxruntime,bandwidth=8,latency=20", 0)
    parts = [run[key] for key in ("receiving_ms", "compute_ms", "sending_ms")]
    assert parts == pytest.approx([0.08, compute_ms, run["sent_bytes"] / 1e3])
    deliveries = np.array([tag[2] for tag, _ in sent]) * 1e3
    assert deliveries[0] == pytest.approx(20 + sum(parts) + 20)
    assert np.diff(deliveries) == pytest.approx(max(parts))
    assert run["waiting_ms"] == 0


def test_what_goes_to_a_stage_with_a_link_is_packed(first_stage):
    targets, flat = ["onnxruntime", "onnxruntime,bandwidth=1"], np.ones((4, 100), "float32")
    run, ((_, values), *_) = first_stage(targets, 1, flat, [1])
    assert run["sent_bytes"] == values["a"].nbytes < 200
    assert_close(received(values["a"], "float32"), X @ flat, 1e-3)


def test_steps_queue_on_each_link_while_their_sender_goes_on(clock):
    sending, receiving = channel()
    outlet = ring.Outlet(sending, Machine(bandwidth_mbps=8, latency_ms=20))
    inlet = ring.Inlet(receiving, Machine(bandwidth_mbps=4))
    step = Step([Row(0, 0, [7])], {"h": np.zeros(996, "uint8")})
    spans = [outlet.send(ring.TOKENS, step) for _ in range(2)]
    assert np.allclose(spans, [(0, 0.001, 1000), (0.001, 0.002, 1000)])
    assert max(clock) == 0
    come = [arrival.received for _ in range(2) for arrival in inlet.delivered(waits=True)]
    assert come == pytest.approx([0.023, 0.025])


def test_real_transfers_that_shared_a_link_are_not_counted_twice():
    together = [Passage(0, 4, 4, 5, 5, 9, 1, 1), Passage(1, 3, 3, 4, 4, 7, 1, 1)]
    assert [(p.arrived, p.leaving) for p in in_turn(together)] == [(3, 7), (1, 4)]
