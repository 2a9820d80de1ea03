"""A benchmark's stage, on a clock that only its own waiting moves."""

import os
from contextlib import ExitStack
from dataclasses import replace

import pytest

import partitioner
from partitioner import Plan
from partitioner.execution.benchmark import stage
from partitioner.execution.channels import Ends, Inbox, Outbox
from partitioner.progress import Progress
from partitioner.runtime.channel import open_channel
from partitioner.runtime.framing import Descriptor
from tests.support.models import assert_close, noise
from tests.support.onnx_models import onnx_file

WEIGHTS, X = noise(4, 100), noise(5, 4)
MODES = [stage.UNTIMED, stage.TIMED, stage.TRACED]


def channel(tensor):
    def own(end):
        signals, memory = (Descriptor(os.dup(d.number)) for d in (end.signals, end.memory))
        return [(replace(end, signals=signals, memory=memory), (tensor,))]

    with ExitStack() as owner:
        return [own(end) for end in open_channel(len(MODES) + 1, owner)]


@pytest.mark.parametrize(("halved", "dtype"), [([], "float32"), ([1], "float16")])
def test_a_link_charges_for_exactly_the_bytes_that_cross_it(tmp_path, monkeypatch, halved, dtype):
    text = "g (float[N, 4] x) => (float[N, 100] y) { a = MatMul(x, w) y = Relu(a) }"
    model = partitioner.load(onnx_file(tmp_path, text, w=WEIGHTS))
    plan = Plan.from_cuts(model, ["a"], "onnxruntime,bandwidth=8,latency=20")
    manifest = partitioner.split(model, plan.with_half_transfer(halved), tmp_path / "bundle")
    moments = [0.0]
    monkeypatch.setattr(stage, "now", lambda: max(moments))
    monkeypatch.setattr(stage, "sleep_until", moments.append)
    (feeding, incoming), (outgoing, collecting) = channel("x"), channel("a")
    outbox, inbox = Outbox(feeding), Inbox(collecting)
    for batch, mode in enumerate([*MODES, stage.STOP]):
        outbox.send((mode, batch, batch), {"x": X})  # a batch each second

    ends = Ends(incoming, outgoing)
    run = stage.serve_stage(Progress(), tmp_path / "bundle", manifest, 0, ends, ())

    tag, values = inbox.receive()
    assert values["a"].dtype == dtype
    assert_close(values["a"], X @ WEIGHTS, 1e-3)
    link_ms = (X.nbytes + values["a"].nbytes) / 1e3  # 8 Mbit/s
    assert (run["compute_ms"], run["transfer_ms"]) == pytest.approx((0, link_ms))
    assert run["transfer_ms"] + run["waiting_ms"] == pytest.approx(1000)
    assert tag == pytest.approx([stage.UNTIMED, 0, (20 + link_ms + 20) / 1e3])
    assert [row[0] for row in run["trace"]] == [2]
