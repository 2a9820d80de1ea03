"""Large weights stay on disk, and are still checked and used as they are."""

import gc
import tracemalloc
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from partitioner.formats.keras import variables
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage
from partitioner.runtime.engines import tensorflow as engine
from partitioner.runtime.engines.litert import LiteRtEngine
from partitioner.targets import litert, to_tflite, tracing
from partitioner.targets.tracing import freeze
from tests.support.models import assert_close, noise, open_here, randomise, refusal
from tests.support.tflite import unpacked

WIDTH = 512
KERNEL_BYTES = 4 * WIDTH**2
SAMPLE = noise(2, WIDTH)


def stack(count, **options):
    dense = [layers.Dense(WIDTH, "tanh", name=f"dense_{n}", **options) for n in range(count)]
    return keras.Sequential([keras.Input((WIDTH,), name="x"), *dense])


def whole(opened):
    graph = opened.graph
    ports = (tuple(port.tensor for port in side) for side in (graph.inputs, graph.outputs))
    return opened.cut(WiredStage(0, "tf", tuple(node.id for node in graph.operations), *ports))


@pytest.fixture
def made():
    """The shapes of the matrices for which TensorFlow is asked to make a variable."""
    shapes = []

    def note(create, **options):
        variable = create(**options)
        shapes.extend([variable.shape] if variable.shape.rank == 2 else [])
        return variable

    with tf.variable_creator_scope(note):
        yield shapes


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_no_large_variable_is_made_to_read_run_or_cut(name, tmp_path, made):
    model = stack(3)
    model.save(tmp_path / name)
    assert len(made) == 3
    opened, feeds = open_here(tmp_path / name), {"x": SAMPLE}
    results = [opened.evaluate(feeds, ["dense_2"]), opened.run_original(feeds)]
    assert opened.reference == "the unsplit model as Keras loads it"
    opened.release()
    path = whole(opened).save(tmp_path / "stage")
    assert len(made) == 3
    for result in (*(r["dense_2"] for r in results), keras.saving.load_model(path)(SAMPLE)):
        np.testing.assert_array_equal(result, model(SAMPLE))
    assert {file.name for file in tmp_path.iterdir()} == {name, "stage.keras"}


def test_weights_are_not_gathered_to_read_save_or_load(tmp_path, monkeypatch):
    def peak_of(call, *arguments):
        gc.collect()
        tracemalloc.start()
        try:
            return call(*arguments), tracemalloc.get_traced_memory()[1] / KERNEL_BYTES
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(engine, "LARGE_BYTES", 0)
    model = stack(12)
    model.save(tmp_path / "model.keras")
    open_here(tmp_path / "model.keras")  # imports the reader
    opened, reading = peak_of(open_here, tmp_path / "model.keras")
    path, saving = peak_of(whole(opened).save, tmp_path / "stage")
    loaded, loading = peak_of(engine.TensorFlowEngine, path, {})
    assert max(reading, saving) < 5
    assert loading < 12 + 5  # the variables keep the arrays that they were given
    assert_close(loaded([SAMPLE]), model(SAMPLE))


def rewritten(path, change=lambda values: values, **options):
    """The first kernel of an HDF5 model is stored anew. Gives the position of its data."""
    with h5py.File(path, "r+") as file:
        group = file["model_weights/dense_0"]
        name = group.attrs["weight_names"][0]
        values = change(group[name][()])
        del group[name]
        stored = group.create_dataset(name, data=values, **options).id
        return stored.get_offset() or stored.get_chunk_info(0).byte_offset


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"dtype": ">f4"}, {"dtype": "f8"}])
def test_weights_that_are_stored_in_another_way_are_read(options, tmp_path):
    (model := stack(2)).save(tmp_path / "model.h5")
    rewritten(tmp_path / "model.h5", **options)
    result = open_here(tmp_path / "model.h5").evaluate({"x": SAMPLE}, ["dense_1"])
    np.testing.assert_array_equal(result["dense_1"], model(SAMPLE))


@pytest.mark.parametrize("fault", ["shape", "compressed", "truncated"])
def test_faults_in_large_weights_are_found_on_reading(fault, tmp_path):
    stack(1).save(path := tmp_path / "model.h5")
    if fault == "shape":
        rewritten(path, lambda values: values[1:])
    else:
        start = rewritten(path, compression="gzip" if fault == "compressed" else None) + 100
        content = path.read_bytes()
        rest = bytes(50) + content[start + 50 :] if fault == "compressed" else b""
        path.write_bytes(content[:start] + rest)
    expected = "weights_mismatch" if fault == "shape" else "corrupt_file"
    assert refusal(open_here, path).code == expected


def test_a_small_file_may_not_expand_to_a_large_one(tmp_path):
    stack(1).save(tmp_path / "model.h5")
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.create_dataset("extra", (2**31,), "uint8", compression="gzip")
    assert refusal(open_here, tmp_path / "model.h5").code == "limit_exceeded"


def test_a_weight_that_is_changed_moves_into_memory(tmp_path):
    (model := stack(1)).save(tmp_path / "model.h5")
    before = (tmp_path / "model.h5").read_bytes()
    opened = open_here(tmp_path / "model.h5")
    opened.layers_by_node["dense_0"].kernel.assign_add(np.ones((WIDTH, WIDTH), "float32"))
    assert_close(whole(opened).model.get_weights()[0], model.get_weights()[0] + 1)
    assert (tmp_path / "model.h5").read_bytes() == before


def test_a_graph_holds_a_shared_weight_once(tmp_path):
    x, shared = keras.Input((WIDTH,)), layers.Dense(WIDTH)
    keras.Model(x, shared(shared(shared(x)))).save(tmp_path / "model.keras")
    frozen = freeze(whole(open_here(tmp_path / "model.keras")))
    assert [read().nbytes for read in frozen.weights.values()] == [KERNEL_BYTES]
    assert frozen.graph_def.ByteSize() < 0.1 * KERNEL_BYTES


def test_a_loop_over_weights_on_disk_converts(tmp_path, monkeypatch):
    monkeypatch.setattr(variables, "LEAST_ELEMENTS", 1)
    monkeypatch.setattr(tracing, "LEAST_ELEMENTS", 1)
    model = randomise(keras.Sequential([keras.Input((3, 4)), layers.GRU(5), layers.Dense(2)]))
    model.save(tmp_path / "model.keras")
    piece, sample = whole(open_here(tmp_path / "model.keras")), noise(2, 3, 4)
    exported = litert.export(piece, tmp_path / "stage", runtimes.get("litert"))
    assert_close(LiteRtEngine(exported.path, exported.options)([sample]), model(sample))


def test_the_converter_is_given_no_weights_in_a_graph(tmp_path, monkeypatch):
    converter, sizes = to_tflite._Converter, []

    def noting(folder, *others):
        sizes.append(Path(folder, "saved_model.pb").stat().st_size)
        return converter(folder, *others)

    monkeypatch.setattr(to_tflite, "_Converter", noting)
    (model := stack(2)).save(tmp_path / "model.keras")
    piece = whole(open_here(tmp_path / "model.keras"))
    exported = litert.export(piece, tmp_path / "stage", runtimes.get("litert-int8"), [SAMPLE])
    assert sizes[0] < KERNEL_BYTES / 4
    assert exported.path.stat().st_size < KERNEL_BYTES * 0.6
    assert_close(LiteRtEngine(exported.path, exported.options)([SAMPLE]), model(SAMPLE), 0.1)


def test_a_stage_past_a_flatbuffers_limit_converts_in_float32_only(tmp_path, monkeypatch):
    monkeypatch.setattr(to_tflite, "MAX_INLINE_BYTES", KERNEL_BYTES)
    (model := stack(2)).save(tmp_path / "model.keras")
    piece = whole(open_here(tmp_path / "model.keras"))
    with pytest.raises(ValueError, match="less than 2 GiB"):
        litert.export(piece, tmp_path / "stage", runtimes.get("litert-fp16"))
    exported = litert.export(piece, tmp_path / "stage", runtimes.get("litert"))
    assert [buffer.size for buffer in unpacked(exported.path).buffers].count(KERNEL_BYTES) == 2
    assert_close(LiteRtEngine(exported.path, exported.options)([SAMPLE]), model(SAMPLE))
    (result,) = (
        open_here(exported.path).run_original({"serving_default_input_0:0": SAMPLE}).values()
    )
    assert_close(result, model(SAMPLE))
