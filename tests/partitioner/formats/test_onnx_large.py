"""ONNX models whose weights stay on disk, against ONNX Runtime's own reading of the file."""

import os

import numpy as np
import onnx
import psutil
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

import partitioner
from partitioner import Plan, limits
from partitioner.execution.bundle.conversions import Conversion
from partitioner.execution.bundle.reference import Reference
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.formats.base import Source
from partitioner.formats.onnx import weights_file
from partitioner.formats.onnx.files import read_model, weights_on_disk
from partitioner.formats.onnx.skeleton import place
from partitioner.formats.opening import open_model
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.engines.onnxruntime import OnnxRuntimeEngine
from tests.support.models import assert_close, noise, open_here, refusal, split_and_run
from tests.support.onnx_models import onnx_model, runtime_outputs

WIDTH = 64
EVERY_PLACE = f"""
g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{
    held = Constant <value = float {{0}}> ()
    a = MatMul(x, raw)
    b = MatMul(a, listed)
    c = MatMul(b, held)
    widened = Cast <to = 1> (narrow)
    d = MatMul(c, widened)
    total = ReduceSum <keepdims = 0> (x)
    positive = Greater(total, zero)
    y = If(positive) <
        then_branch = yes () => (float[N, {WIDTH}] t) {{ t = MatMul(d, twice) }},
        else_branch = no () => (float[N, {WIDTH}] e) {{ e = MatMul(d, twice) }}
    >
}}"""


@pytest.fixture
def all_are_large(monkeypatch):
    monkeypatch.setattr(limits, "SMALL_MODEL_BYTES", 0)


def with_weights_in_every_place():
    square = [noise(WIDTH, WIDTH, seed=seed) for seed in range(6)]
    model = onnx_model(EVERY_PLACE, raw=square[0], zero=np.zeros((), "float32"))
    graph, shape = model.graph, (WIDTH, WIDTH)
    graph.initializer.append(helper.make_tensor("listed", TensorProto.FLOAT, shape, square[1]))
    narrow = np.tile(square[2], 2).astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    graph.initializer.append(numpy_helper.from_array(narrow, "narrow"))
    graph.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(square[3]))
    for branch, weights in zip(graph.node[-1].attribute, square[4:], strict=True):
        branch.g.initializer.append(numpy_helper.from_array(np.tile(weights, (2, 1)), "twice"))
    return model


def chain(count, width, **weights):
    lines = " ".join(f"x{n + 1} = MatMul(x{n}, w{n})" for n in range(count))
    ends = f"(float[N, {width}] x0) => (float[N, {width}] x{count})"
    return onnx_model(f"g {ends} {{ {lines} }}", **weights)


def private_bytes():
    memory = psutil.Process().memory_info()
    return memory.rss - memory.shared


def stages_here(opened, plan, folder, value):
    for stage in wire(opened.graph, plan):
        path = opened.cut(stage).save(folder / f"stage_{stage.index}")
        onnx.checker.check_model(path)
        fed = {key: value[key] for key in stage.inputs}
        value |= zip(stage.outputs, runtime_outputs(path, **fed), strict=True)
    return value


@pytest.mark.usefixtures("all_are_large")
@pytest.mark.parametrize("is_external", [False, True])
def test_weights_stay_on_disk_wherever_the_file_has_them(is_external, tmp_path):
    path = tmp_path / "model.onnx"
    options = {"save_as_external_data": is_external, "convert_attribute": True}
    onnx.save_model(with_weights_in_every_place(), path, **options)
    on_disk = sorted(tensor.name for tensor in weights_on_disk(read_model(path, "model")))
    assert on_disk == ["", "listed", "narrow", "raw", "twice", "twice"]
    opened = open_here(path)
    assert "mapped from disk" in opened.reference
    for sample in (np.abs(noise(3, WIDTH)), -np.abs(noise(2, WIDTH))):
        (expected,) = runtime_outputs(path, x=sample)
        assert_close(opened.run_original({"x": sample})["y"], expected)
        staged = stages_here(opened, Plan.from_cuts(opened, ["b", "d"]), tmp_path, {"x": sample})
        assert_close(staged["y"], expected)
        assert_close(opened.evaluate({"x": sample}, ["b"])["b"], staged["b"])


@pytest.mark.usefixtures("all_are_large")
def test_a_damaged_file_is_refused_or_blocked_and_never_crashes(tmp_path):
    content, path = with_weights_in_every_place().SerializeToString(), tmp_path / "model.onnx"
    random = np.random.default_rng(0)
    for end in random.integers(20, len(content) - 30, 40):
        path.write_bytes(content[:end])
        assert refusal(open_here, path).code == "corrupt_file"
    model = chain(1, WIDTH, w0=noise(WIDTH, WIDTH))
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:-4]
    onnx.save_model(model, path)
    assert [blocker.code for blocker in open_here(path).graph.blockers] == ["runtime_refused"]


@pytest.mark.usefixtures("all_are_large")
def test_a_quantised_reference_keeps_the_runtimes_own_kernels(tmp_path):
    floats, path = tmp_path / "floats.onnx", tmp_path / "model.onnx"
    onnx.save_model(chain(2, 128, w0=noise(128, 128), w1=noise(128, 128, seed=1)), floats)
    quantization.quantize_dynamic(floats, path)
    opened, sample = open_here(path), noise(3, 128)
    assert opened.reference == "the unsplit model in ONNX Runtime"
    found = opened.run_original({"x0": sample})["x2"]
    assert np.array_equal(found, runtime_outputs(path, x0=sample)[0])


@pytest.mark.usefixtures("all_are_large")
@pytest.mark.parametrize("folder", ["plain", os.fsdecode(b"mod\xe8les")])
def test_weights_without_a_length_are_read_in_a_folder_of_any_name(folder, tmp_path):
    (tmp_path / "made").mkdir()
    path, sample = tmp_path / "made/model.onnx", noise(2, WIDTH)
    model = chain(2, WIDTH, w0=noise(WIDTH, WIDTH), w1=noise(WIDTH, WIDTH, seed=1))
    onnx.save_model(model, path, save_as_external_data=True, location="w")
    for tensor in model.graph.initializer:
        assert tensor.external_data.pop().key == "length"
    path.write_bytes(model.SerializeToString())
    (expected,) = runtime_outputs(path, x0=sample)
    opened = open_here(path.parent.rename(tmp_path / folder) / "model.onnx")
    assert_close(opened.run_original({"x0": sample})["x2"], expected)


def test_a_large_model_behind_links_is_split_and_runs(tmp_path):
    """As the Hub's cache and the dashboard keep their files."""
    weights = {f"w{n}": noise(2400, 2400, seed=n) / 49 for n in range(3)}
    for name in ("real", "linked"):
        (tmp_path / name).mkdir()
    real = tmp_path / "real/model.onnx"
    onnx.save_model(chain(3, 2400, **weights), real, save_as_external_data=True, location="w")
    for name in ("model.onnx", "w"):
        (tmp_path / "linked" / name).symlink_to(real.with_name(name))
    model, sample = partitioner.load(tmp_path / "linked/model.onnx"), noise(2, 2400)
    manifest, outputs = split_and_run(model, Plan.balanced(model, 3), sample, tmp_path)
    assert_close(outputs, runtime_outputs(real, x0=sample))
    for number, stage in enumerate(manifest["stages"], 1):
        assert list(stage["companions"]) == [f"stage_{number}.onnx.data"]
        assert stage["options"] == {}


def run_and_write(progress, path, trial, conversion):
    model = open_model(Source(path, path.name))
    Reference([trial]).run(progress, model)
    return conversion.run(progress, model)


def test_a_model_is_cut_and_verified_without_a_copy_of_its_tied_weight(tmp_path):
    text = """
    g (int64[N] ids) => (float[N, 65536] y) {
        x = Gather(table, ids)
        head = Transpose(table)
        y = MatMul(x, head)
    }"""
    path, model, size = tmp_path / "model.onnx", onnx_model(text), 2**28
    table = model.graph.initializer.add(name="table", dims=(2**16, 2**10), data_type=1)
    place(table, weights_file(path).name, 0, size)
    path.write_bytes(model.SerializeToString())
    with weights_file(path).open("wb") as zeros:
        zeros.truncate(size)
    graph = partitioner.load(path).graph
    (stage,) = wire(graph, Plan.whole(graph))
    trial = Trial({"ids": np.array([1, 2])}, tmp_path / "trial.npz", ("x", "y"))
    task = Task(run_and_write, path, trial, Conversion(stage, tmp_path / "stage_1", None))
    written = call(Progress(), "Cutting", task, memory_bytes=size)
    assert (trial.expected("y").shape, written["runs_frugally"]) == ((2, 2**16), True)
    assert sum((tmp_path / name).stat().st_size for name in written["files"]) > size

    before = private_bytes()
    engine = OnnxRuntimeEngine(tmp_path / "stage_1.onnx", {"frugal": True})
    assert engine([np.array([1])])[0].shape == (1, 2**16)
    assert private_bytes() - before < size / 4
