import importlib.util
import os
import subprocess
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers

import partitioner
from partitioner import Plan
from partitioner.execution.bundle.standalone import SERVER_PACKAGES
from partitioner.plan import runtimes
from partitioner.plan.wiring import wire
from partitioner.runtime.engines import openvino as engines
from partitioner.runtime.engines.openvino import OpenVinoEngine
from partitioner.targets import availability
from partitioner.targets import openvino as target
from tests.decoders import write_decoder
from tests.support.models import assert_close, noise, open_here, randomise, refusal
from tests.support.onnx_models import onnx_file, onnx_model, runtime_outputs
from tests.support.site import ROOT
from tests.support.tfgraphs import write_saved_model
from worker.machines import script
from worker.machines.joining import packages

OPENVINO, FLOAT32 = runtimes.get("openvino"), {"precision": "float32"}
# Stops any use of the network, and notes that OpenVINO's telemetry has been loaded.
WATCH = """
import os, sys
def watch(event, arguments):
    is_telemetry = event == "import" and arguments[0] == "openvino_telemetry"
    if is_telemetry or event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        with open(os.environ["SEEN"], "a") as seen:
            print("import" if is_telemetry else "network", file=seen)
        if not is_telemetry:
            raise OSError("stopped")
sys.addaudithook(watch)
"""


def engine_of(path, folder):
    """For the whole model as one stage."""
    opened = open_here(path)
    (stage,) = wire(opened.graph, Plan.from_cuts(opened.graph, [], "openvino"))
    writer = OPENVINO.writer(opened.graph.format)
    exported = OPENVINO.export(writer.export(opened.cut(stage), folder / "stage", writer), OPENVINO)
    return OpenVinoEngine(exported.path, exported.options, 1), stage, opened


def watched(folder, *arguments):
    """What Python tried, for a user who has never been asked about telemetry."""
    (folder / "sitecustomize.py").write_text(WATCH)
    (seen := folder / "seen").write_text("")
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    own = {"PYTHONPATH": f"{folder}:{ROOT}", "HOME": str(folder), "SEEN": str(seen)}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=kept | own, check=True)
    return set(seen.read_text().split())


def test_a_bundle_runs_with_openvino_alone_and_reports_nothing(tmp_path):
    model = partitioner.load(onnx_file(tmp_path))
    partitioner.split(model, Plan.balanced(model, 2, "openvino"), tmp_path / "out")
    listed = (tmp_path / "out/requirements.txt").read_text().split()
    assert listed == ["numpy", "openvino", *SERVER_PACKAGES]
    for absent in ("tensorflow", "ai_edge_litert", "onnx", "onnxruntime", "partitioner"):
        (tmp_path / f"{absent}.py").write_text("raise ImportError('not installed')")
    np.savez(tmp_path / "in.npz", x=noise(3, 4))
    assert not watched(tmp_path, "out/run.py", "in.npz", "out.npz")
    expected = runtime_outputs(tmp_path / "model.onnx", x=noise(3, 4))
    assert_close(np.load(tmp_path / "out.npz")["y"], expected)


def test_a_program_may_use_the_converter_and_still_nothing_is_reported(tmp_path):
    assert watched(tmp_path, "-c", "import openvino") == {"import", "network"}
    program = f"""
import runpy
runpy.run_path({str(ROOT / "partitioner/runtime/engines/__init__.py")!r})
import openvino
"""
    assert watched(tmp_path, "-c", program) == {"import"}
    program = f"""
import partitioner.runtime.engines.openvino, openvino
assert openvino.convert_model({str(onnx_file(tmp_path))!r}).inputs
"""
    assert watched(tmp_path, "-c", program) == {"import"}


def test_a_joined_machine_offers_what_its_processor_runs_and_reports_nothing(tmp_path):
    assert not watched(tmp_path, ROOT / "worker/machines/joining/probe.py", "openvino")
    order, _ = script._contents()
    wanted = [package for package in order["packages"] if package["name"] == "openvino"]
    offered = packages._probe(sys.executable, wanted).runtimes(order["runtimes"])
    assert offered == ["openvino", *["openvino-bf16"] * engines.has_bfloat16()]


def test_a_converted_stage_keeps_the_order_of_its_ports(tmp_path):
    def function(*x):
        doubled = x[0] * 2
        return [doubled, x[1], doubled, tf.shape(x[2])[1:], *(x[n] + n for n in range(2, 11))]

    specs = [tf.TensorSpec((None, 2 + n), name=f"x{n}") for n in range(11)]
    engine, stage, opened = engine_of(write_saved_model(tmp_path, function, *specs), tmp_path)
    for batch in (1, 3):
        feeds = {key: noise(batch, opened.graph.tensors[key].shape[1]) for key in stage.inputs}
        expected = opened.run_original(feeds)
        assert_close(engine(list(feeds.values())), [expected[key] for key in stage.outputs])


def test_a_recurrent_layer_with_dropout_runs_one_sample_at_a_time(tmp_path):
    model = randomise(keras.Sequential([keras.Input((3, 4)), layers.LSTM(5, dropout=0.5)]))
    model.save(tmp_path / "model.keras")
    engine, _, _ = engine_of(tmp_path / "model.keras", tmp_path)
    assert_close(engine([noise(2, 3, 4)]), model(noise(2, 3, 4)))


def test_shapes_may_change_and_it_compiles_only_once_more(tmp_path):
    text = """g (float[N, 4] x, float scale, bool[M] flags, int64[M] ids) =>
        (float[N, 4] y, bool[M] others, int64[M] twice) {
        a = MatMul(x, w)  y = Mul(a, scale)  others = Not(flags)  twice = Add(ids, ids) }"""
    path, requests = onnx_file(tmp_path, text), []
    engine = OpenVinoEngine(path, FLOAT32)
    for rows, count in ((2, 1), (2, 1), (0, 1), (5, 3), (2, 1)):
        ids = np.arange(count)
        feeds = {"x": noise(rows, 4), "scale": noise(1).reshape(()), "flags": ids > 0, "ids": ids}
        results = engine(list(feeds.values()))
        for result, expected in zip(results, runtime_outputs(path, **feeds), strict=True):
            np.testing.assert_allclose(result, expected, 1e-5, 1e-6, strict=True)
        requests.append(engine.request)
    assert [requests.index(request) for request in requests] == [0, 0, 2, 2, 2]
    with pytest.raises(ValueError, match="integers in 32 bits"):
        engine(list((feeds | {"ids": np.array([2**40])}).values()))


def test_it_reads_external_weights_and_names_an_operator_that_it_lacks(tmp_path):
    model = onnx_model("g (float[N, 4] x) => (float[N, 4] y) { y = MatMul(x, w) }")
    path = tmp_path / "apart.onnx"
    onnx.save_model(model, path, save_as_external_data=True, size_threshold=0)
    expected = runtime_outputs(path, x=noise(2, 4))
    assert_close(OpenVinoEngine(path, FLOAT32)([noise(2, 4)]), expected)
    with pytest.raises(RuntimeError, match=r"^OpenVINO does not support Det"):
        OpenVinoEngine(
            onnx_file(tmp_path, "g (float[2, 2] x) => (float y) { y = Det(x) }"), FLOAT32
        )


def test_quantised_operators_are_refused_before_any_work(tmp_path):
    text = """g (float[N] x) => (float[N] y) <float s = {0.1}, uint8 z = {3}> {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    graph = open_here(onnx_file(tmp_path, text)).graph
    stages = wire(graph, Plan.from_cuts(graph, [], "openvino"))
    error = refusal(availability.require_supported, graph, stages)
    assert "'q': it is quantised" in str(error)


def test_a_language_model_is_refused_before_any_work(tmp_path):
    graph = open_here(write_decoder(tmp_path / "model")).graph
    stages = wire(graph, Plan.from_cuts(graph, [], "openvino"))
    error = refusal(availability.require_supported, graph, stages)
    assert "generates only on ONNX Runtime" in str(error)


def test_bfloat16_needs_a_processor_that_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(target, "_CPU_INFO", info := tmp_path / "cpuinfo")
    info.write_text("flags : avx2 avx512f")
    assert "no bfloat16 instructions" in target._why_no_bfloat16.__wrapped__()
    info.write_text("flags : avx2 avx512f avx512_bf16")
    assert target._why_no_bfloat16.__wrapped__() is None
    monkeypatch.setattr(engines, "has_bfloat16", lambda: False)
    with pytest.raises(RuntimeError, match="no bfloat16 instructions"):
        OpenVinoEngine(onnx_file(tmp_path), {"precision": "bfloat16"})


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_asks_for_the_targets_precision_and_no_lower(tmp_path, monkeypatch, precision):
    monkeypatch.setattr(engines, "has_bfloat16", lambda: True)
    engine = OpenVinoEngine(onnx_file(tmp_path), {"precision": precision})
    engine([noise(1, 4)])
    compiled = engine.request.get_compiled_model()
    assert compiled.get_property("DYNAMIC_QUANTIZATION_GROUP_SIZE") == 0
    wanted = {"float32": "f32", "bfloat16": "bf16"}[precision]
    assert compiled.get_property("KV_CACHE_PRECISION").get_type_name() == wanted
    assert engine._properties["INFERENCE_PRECISION_HINT"] == wanted


def test_where_it_is_not_installed_auto_goes_without_it(monkeypatch, request):
    assert OPENVINO in runtimes.exact("onnx")
    request.addfinalizer(target._why_missing.cache_clear)
    target._why_missing.cache_clear()
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert [runtime.name for runtime in runtimes.exact("onnx")] == ["onnxruntime"]
    assert "pip install openvino" in str(refusal(availability.require_available, "openvino"))
