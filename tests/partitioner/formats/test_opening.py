"""A model is unpacked once, and opened with no framework but its own."""

import gc
import pickle
import subprocess
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf

import partitioner
from partitioner import formats
from tests.partitioner.formats.test_detect import zipped
from tests.partitioner.formats.test_onnx import TIED, written
from tests.support.models import refusal

WRITE_A_STAGE = """
import sys
from pathlib import Path

from partitioner import Plan
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.plan import runtimes
from partitioner.plan.wiring import wire

path = Path(sys.argv[1])
model = open_model(Source(path, path.name))
(stage,) = wire(model.graph, Plan.whole(model.graph))
runtime = runtimes.get(stage.runtime)
runtime.export(model.cut(stage), path.with_name("stage"), runtime)
print(model.graph.format, *{"tensorflow", "keras"} & sys.modules.keys())
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


def test_an_archive_is_unpacked_once_and_kept_as_long_as_its_model(tmp_path, scratch, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_GIB", "0")
    archive = tmp_path / "upload"
    archive.write_bytes(zipped({"net/model.onnx": written(tmp_path, TIED).read_bytes()}))
    model = partitioner.load(archive)
    marked = onnx.load(model.source.found.path)
    marked.doc_string = "A second unpacking would lack this."
    onnx.save(marked, model.source.found.path)
    manifest = partitioner.split(model, partitioner.Plan.from_cuts(model, ["b"]), tmp_path / "out")
    assert manifest["verification"]["passed"]
    assert onnx.load(tmp_path / "out/stage_1.onnx").doc_string == marked.doc_string
    assert len(list(scratch.rglob("model.onnx"))) == 1
    del model
    gc.collect()
    assert not list(scratch.rglob("model.onnx"))


@pytest.mark.parametrize("change", ["pickled", "saved again"])
def test_a_model_follows_its_file_and_not_what_was_unpacked(change, tmp_path):
    network = keras.Sequential([keras.Input((4,), name="x"), keras.layers.Dense(3)])
    network.save(tmp_path / "m.keras")
    model = partitioner.load(tmp_path / "m.keras")
    if change == "pickled":
        model = pickle.loads(pickle.dumps(model))
        gc.collect()
    else:
        network.set_weights([weight + 1 for weight in network.get_weights()])
        network.save(tmp_path / "m.keras")
    partitioner.split(model, None, tmp_path / "out")
    x = np.ones((1, 4), "float32")
    (found,) = partitioner.run(tmp_path / "out", {"x": x}).values()
    np.testing.assert_allclose(found, network(x), rtol=1e-5)


@pytest.mark.parametrize("names", [["a.onnx"], ["a.onnx", "b.onnx"]], ids=["corrupt", "several"])
def test_a_refused_archive_leaves_nothing_behind(names, tmp_path, scratch):
    truncated = written(tmp_path, TIED).read_bytes()[:50]
    (tmp_path / "upload").write_bytes(zipped(dict.fromkeys(names, truncated)))
    code = refusal(partitioner.load, tmp_path / "upload").code
    assert code == ("corrupt_file" if len(names) == 1 else "ambiguous_archive")
    gc.collect()
    assert not list(scratch.rglob("*.onnx"))


@pytest.mark.parametrize("format_name", ["onnx", "tflite"])
def test_tensorflow_is_neither_asked_for_nor_imported(format_name, tmp_path):
    path = written(tmp_path, TIED)
    if format_name == "tflite":
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
        path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    printed = subprocess.check_output([sys.executable, "-c", WRITE_A_STAGE, path], text=True)
    assert printed.split() == [format_name]
    assert "tensorflow" not in formats.get(format_name).frameworks
