"""Large files, with the thresholds lowered: their layout, and that their weights stay on disk."""

import tempfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from partitioner.formats.tflite import packing
from partitioner.plan.wiring import WiredStage
from partitioner.runtime.engines import litert
from tests.support.models import assert_close, noise, open_here, refusal
from tests.support.tflite import Draft, chain, oracle, pipeline, stage_files, unpacked


def products(width, count, quantised=False):
    draft, batched = Draft(), {"shapeSignature": [-1, width]}
    draft.graph.inputs = [last] = [draft.tensor("x", (1, width), **batched)]
    for n in range(count):
        values, stated = noise(width, width, seed=n) / width**0.5, {}
        if quantised:
            scale = np.abs(values).max() / 127
            values = (values / scale).round().astype("int8")
            stated = {
                "dtype": "INT8",
                "quantization": schema.QuantizationParametersT(scale=[scale], zeroPoint=[0]),
            }
        kernel = draft.tensor(f"kernel_{n}", values.shape, values=values, **stated)
        bias = draft.tensor(f"bias_{n}", (width,), values=noise(width, seed=n))
        reads, last = [last, kernel, bias], draft.tensor(f"y_{n}", (1, width), **batched)
        draft.operator("FULLY_CONNECTED", reads, [last], schema.FullyConnectedOptionsT())
    draft.graph.outputs = [last]
    return draft


def whole(opened, stem):
    graph = opened.graph
    nodes = tuple(node.id for node in graph.operations)
    return opened.cut(WiredStage(0, "litert", nodes, ("x",), (graph.outputs[0].tensor,))).save(stem)


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(litert, "LARGE_BYTES", 0)


@pytest.fixture
def packed(monkeypatch):
    """For each time that XNNPACK packs the weights, how many such copies there are then."""
    alive, counts = set(), []

    class Counted(Interpreter):
        def __init__(self, path, **options):
            super().__init__(path, **options)
            if options["experimental_op_resolver_type"] == litert.OpResolverType.AUTO:
                alive.add(id(self))
                counts.append(len(alive))

        def __del__(self):
            alive.discard(id(self))

    monkeypatch.setattr(litert, "Interpreter", Counted)
    return counts


def test_a_stage_past_the_flatbuffers_limit_has_its_weights_behind_it(tmp_path, monkeypatch):
    draft, sample = products(32, 3), noise(2, 32)
    draft.metadata("notes", b"n" * 2000)
    draft.graph.operators[0].customOptions = np.full(2000, 7, "uint8")
    path = draft.save(tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    monkeypatch.setattr(packing, "MAX_FLATBUFFER_BYTES", 10_000)
    large = whole(open_here(path), tmp_path / "large")
    model = unpacked(large)
    assert [(b.size, b.offset % 16) for b in model.buffers if b.offset] == [(4096, 0)] * 3
    assert model.subgraphs[0].operators[0].largeCustomOptionsSize == 2000
    entries = {m.name: model.buffers[m.buffer].data.tobytes() for m in model.metadata}
    assert entries == {b"notes": b"n" * 2000, b"buffer_location": b"outside flatbuffers"}
    assert zipfile.ZipFile(large).read("labels.txt") == b"cat\ndog"
    np.testing.assert_array_equal(oracle(large, sample), oracle(path, sample))

    again = open_here(large)
    assert again.graph.params == 3 * 32 * 33
    np.testing.assert_array_equal(pipeline(again, tmp_path)(sample), oracle(path, sample))
    first = unpacked(tmp_path / "stage_1.tflite")
    assert not any(buffer.offset for buffer in first.buffers)
    assert [entry.name for entry in first.metadata] == [b"notes"]
    assert first.subgraphs[0].operators[0].customOptions.tolist() == [7] * 2000


def test_a_file_that_ends_within_its_weights_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MAX_FLATBUFFER_BYTES", 10_000)
    large = whole(open_here(products(32, 3).save(tmp_path)), tmp_path / "large")
    large.write_bytes(large.read_bytes()[:-100])
    assert refusal(open_here, large).code == "corrupt_file"


def test_weights_are_not_copied_to_read_run_or_cut(tmp_path, all_large, packed):
    path, feeds = products(512, 4).save(tmp_path), {"x": noise(2, 512)}
    open_here(path)  # imports the reader
    tracemalloc.start()
    try:
        opened = open_here(path)
        results = opened.evaluate(feeds, ["y_1", "y_3"]), opened.run_original(feeds)
        stage_files(opened, tmp_path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 512 * 512 * 4 / 2
    assert not packed
    for result in results:
        assert_close(result["y_3"], oracle(path, feeds["x"]))


def test_a_quantised_model_runs_as_its_stages_do_with_one_copy(tmp_path, all_large, packed):
    path = products(64, 2, quantised=True).save(tmp_path)
    opened = open_here(path)
    assert not packed
    for sample in (noise(2, 64), noise(1, 64)):
        for result in (opened.evaluate({"x": sample}, ["y_1"]), opened.run_original({"x": sample})):
            np.testing.assert_array_equal(result["y_1"], oracle(path, sample))
    opened.release()
    engine = litert.LiteRtEngine(path, {})
    for rows in (1, 1, 2):
        engine([noise(rows, 64)])
    assert packed == [1] * 5  # the engine resizes its one interpreter


def test_a_large_model_without_a_kernel_is_still_blocked(tmp_path, all_large):
    draft = chain("CUSTOM")
    draft.model.operatorCodes[0].customCode = "Unheard"
    assert refusal(open_here(draft.save(tmp_path)).graph.require_runnable).code == "runtime_refused"


def test_no_copy_of_the_model_is_left_on_disk(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    opened = open_here(products(8, 2).save(tmp_path))
    for tensor in ("y_0", "y_1"):
        opened.evaluate({"x": noise(1, 8)}, [tensor])
        assert len(list(scratch.iterdir())) == 1
    opened.release()
    assert not list(scratch.iterdir())
