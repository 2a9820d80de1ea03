"""What keeps results right on a machine with a GPU, as far as one without can show it."""

import os
import sys

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.plan.plan import Plan
from partitioner.plan.runtimes import RUNTIMES
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine
from partitioner.runtime.engines.tensorflow import TensorFlowEngine, use_device
from partitioner.targets import availability
from partitioner.targets.onnxruntime import export
from tests.support.models import assert_close, noise, open_here


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    layers = [
        keras.layers.Bidirectional(keras.layers.LSTM(3, return_sequences=True)),
        keras.layers.GRU(2),
    ]
    model = keras.Sequential([keras.Input((5, 4)), *layers])
    path = tmp_path_factory.mktemp("recurrent") / "model.keras"
    model.save(path)
    return path, model(noise(2, 5, 4))


def visible_gpus(_, path):
    if path:
        open_model(Source(path, path.name))
    return os.environ.get("CUDA_VISIBLE_DEVICES")


def test_only_a_child_that_opens_a_model_loses_its_gpus(recurrent):
    path, _ = recurrent
    ours = os.environ.get("CUDA_VISIBLE_DEVICES")
    assert call(Progress(), "It", Task(visible_gpus, path=path)) == "-1"
    assert call(Progress(), "It", Task(visible_gpus, path=None)) == ours
    open_here(path)
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == ours


def test_a_cpu_stage_takes_no_cudnn_ops_where_keras_sees_a_gpu(recurrent, monkeypatch):
    path, expected = recurrent
    monkeypatch.setattr(rnn, "_is_gpu_available", lambda: True)
    plain = tf.function(keras.saving.load_model(path), autograph=False)
    assert "CudnnRNN" in str(plain.get_concrete_function(noise(2, 5, 4)).graph.as_graph_def())
    assert_close(TensorFlowEngine(path, {"device": "cpu"})([noise(2, 5, 4)]), expected)


def test_a_gpu_stage_keeps_float32_and_never_moves_to_the_cpu(monkeypatch):
    tf.config.experimental.enable_tensor_float_32_execution(True)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    use_device("gpu", None)
    assert not tf.config.experimental.tensor_float_32_execution_enabled()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [])
    with pytest.raises(RuntimeError, match="TensorFlow sees none"):
        use_device("gpu", None)


@pytest.fixture
def onnx_stage(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 18]>
        stage (float[4] x) => (float[4] y) { [squash] h = Tanh(x)  y = Neg(h) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "stage.onnx")
    return tmp_path / "stage.onnx"


def test_nodes_that_fall_back_to_another_provider_are_named(onnx_stage):
    # The CPU build has this provider too, and it takes no nodes.
    idle = ["AzureExecutionProvider", "CPUExecutionProvider"]
    if idle[0] not in onnxruntime.get_available_providers():
        pytest.skip("This ONNX Runtime has no second provider that runs without a GPU.")
    with pytest.raises(RuntimeError, match=r"does not take 'squash' \(Tanh\), Neg\."):
        OnnxRuntimeEngine(onnx_stage, {"providers": idle, "first_provider_only": True})
    engine = OnnxRuntimeEngine(onnx_stage, {"first_provider_only": True})
    assert_close(engine([noise(4)]), -np.tanh(noise(4)))


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_tensorrt_stage_turns_tf32_off_and_never_moves_to_the_cpu(onnx_stage, monkeypatch):
    if not availability.why_unavailable(RUNTIMES["tensorrt"]):
        pytest.skip("TensorRT starts here.")
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "1")
    opened = open_here(onnx_stage)
    (stage,) = wire(opened.graph, Plan.whole(opened.graph, "tensorrt"))
    exported = export(opened.cut(stage), onnx_stage.with_name("cut"), RUNTIMES["tensorrt"])
    assert exported.options["first_provider_only"]
    with pytest.raises(RuntimeError, match="TensorrtExecutionProvider could not be started"):
        OnnxRuntimeEngine(exported.path, exported.options)
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"


@pytest.mark.parametrize(
    ("target", "packages", "build", "remedy"),
    [
        ("tf-gpu", [], "onnxruntime", "stagecut[gpu]"),
        ("tf-gpu", ["nvidia_cuda_runtime_cu12"], "onnxruntime", None),
        ("tensorrt", ["nvidia_cuda_runtime_cu12"], "onnxruntime-gpu", "stagecut[tensorrt]"),
        ("tensorrt", ["tensorrt_cu13_libs"], "onnxruntime", "--force-reinstall"),
        ("tensorrt", ["tensorrt_cu13_libs"], "onnxruntime-gpu", None),
    ],
)
def test_a_gpu_without_its_libraries_names_the_install(
    target, packages, build, remedy, tmp_path, monkeypatch
):
    def no_system_library(name):
        raise OSError(name)

    for package in packages:
        (tmp_path / f"{package}-1.dist-info").mkdir()
    (tmp_path / "onnxruntime/capi").mkdir(parents=True)
    (tmp_path / "onnxruntime/__init__.py").touch()
    (tmp_path / "onnxruntime/capi/build_and_package_info.py").write_text(f"package_name={build!r}")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        patch.delitem(sys.modules, "onnxruntime", raising=False)
        patch.setattr(availability, "_GPU_DEVICES", [tmp_path])
        patch.setattr(availability.ctypes, "CDLL", no_system_library)
        patch.setattr(availability, "has_library", availability.has_library.__wrapped__)
        reason = availability.why_unavailable(RUNTIMES[target])
    assert remedy in reason if remedy else reason is None
