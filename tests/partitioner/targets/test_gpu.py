"""What keeps results right on a machine with a GPU, as far as one without can show it."""

import os
import sys

import keras
import pytest
import tensorflow as tf
from keras.src.backend.tensorflow import rnn

from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.processes.children import call
from partitioner.progress import Progress
from partitioner.targets import TARGETS, availability
from partitioner.targets.engines.tensorflow import TensorFlowEngine, use_device
from tests.support.models import assert_close, noise, open_here

TASKS = "tests.partitioner.targets.test_gpu"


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
    assert call(Progress(), "It", f"{TASKS}:visible_gpus", {"path": path}) == "-1"
    assert call(Progress(), "It", f"{TASKS}:visible_gpus", {"path": None}) == ours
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
        patch.setattr(availability, "_has_library", availability._has_library.__wrapped__)
        reason = availability.why_unavailable(TARGETS[target])
    assert remedy in reason if remedy else reason is None
