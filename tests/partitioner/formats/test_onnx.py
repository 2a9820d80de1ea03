import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import partitioner
from partitioner import Plan
from partitioner.formats.onnx.reader import OnnxPiece
from partitioner.plan import runtimes
from partitioner.targets.onnxruntime import export
from tests.support.models import (
    assert_close,
    node_per_stage,
    noise,
    open_here,
    refusal,
    split_and_run,
)

TIED = """
tied (float[N, 4] x) => (float[N, 4] y, float[M] flat) {
    minus_one = Constant <value = int64[1] {-1}> ()
    wt = Transpose(w)
    a = MatMul(x, w)
    b = Relu(a)
    c = MatMul(b, wt)
    y = Add(c, x)
    flat = Reshape(a, minus_one)
}"""
BRANCHING = """
branching (float[N, 4] x) => (float[N, 4] y) {
    outer = MatMul(x, w)
    total = ReduceSum <keepdims = 0> (x)
    zero = Constant <value = float {0}> ()
    positive = Greater(total, zero)
    chosen = If(positive) <
        then_branch = yes () => (float[N, 4] t) { t = MatMul(outer, w) },
        else_branch = no () => (float[N, 4] e) { e = Neg(outer) }
    >
    parts = SplitToSequence <axis = 1> (chosen)
    joined = ConcatFromSequence <axis = 1> (parts)
    y = Tanh(joined)
}"""


def written(folder, text, **options):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17, "own" : 1]> {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(4, 4), "w"))
    folder.mkdir(exist_ok=True)
    onnx.save_model(model, folder / "model.onnx", size_threshold=0, **options)
    return folder / "model.onnx"


def oracle(path, sample):
    return onnxruntime.InferenceSession(path).run(None, {"x": sample})


@pytest.mark.parametrize("text", [TIED, BRANCHING], ids=["tied", "branching"])
def test_stages_are_valid_onnx_and_equal_the_original(text, tmp_path):
    path, sample = written(tmp_path, text), noise(5, 4)
    model = partitioner.load(path)
    manifest, outputs = split_and_run(model, node_per_stage(model.graph), sample, tmp_path)
    assert_close(outputs, oracle(path, sample))
    assert_close(
        list(partitioner.run(tmp_path / "bundle", -sample[:2]).values()), oracle(path, -sample[:2])
    )
    for stage in manifest["stages"]:
        onnx.checker.check_model(tmp_path / "bundle" / stage["file"])
    assert model.graph.params in (16, 17)


def test_external_data_comes_in_a_zip_and_only_from_there(tmp_path):
    path = written(tmp_path / "model", TIED, save_as_external_data=True, location="w.bin")
    model = partitioner.load(shutil.make_archive(tmp_path / "model", "zip", tmp_path, "model"))
    _, outputs = split_and_run(model, Plan.balanced(model, 2), noise(2, 4), tmp_path)
    assert_close(outputs, oracle(path, noise(2, 4)))
    (path.parent / "w.bin").rename(tmp_path / "w.bin")
    assert "'w.bin', which is missing" in refusal(open_here, path).detail
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../w.bin"
    path.write_bytes(proto.SerializeToString())
    assert refusal(open_here, path).code == "unsafe_file"


def test_a_custom_operator_is_shown_and_marked(tmp_path):
    graph = open_here(written(tmp_path, TIED.replace("Relu(a)", "own.Magic(a)"))).graph
    assert graph.blockers[0].nodes == ("b",)
    assert "own.Magic" in graph.blockers[0].detail


def test_other_runtimes_are_refused_with_the_one_that_works(tmp_path):
    graph = open_here(written(tmp_path, TIED)).graph
    assert graph.tensors["flat"].example == (4,)
    assert np.prod(graph.tensors["y"].example) * 4 * 2 == graph.by_id["a"].flops
    assert "Choose 'onnxruntime'" in refusal(Plan.whole, graph, "litert").detail


def test_weights_too_large_for_one_file_belong_to_the_stage(tmp_path, monkeypatch):
    monkeypatch.setattr("partitioner.formats.onnx.files._MOST_INLINE_BYTES", 0)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        "wide (float[N, 32] x) => (float[N, 32] y) { y = MatMul(x, w) }"
    )
    weights, sample = noise(32, 32), noise(2, 32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    exported = export(OnnxPiece(model), tmp_path / "stage", runtimes.get("onnxruntime"))
    assert {exported.path, *exported.companions} == set(tmp_path.iterdir()) != {exported.path}
    assert_close(oracle(exported.path, sample)[0], sample @ weights)


def test_a_convolution_that_feeds_a_sum_can_end_a_stage(tmp_path):
    """Fed weights keep the runtime's fusions as they are for weights that are mapped from disk."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]>'
        "sum (float[1, 2, 4, 4] x, float[2, 2, 1, 1] w, float[2] b) => (float[1, 2, 4, 4] y) {"
        "  c = Conv(x, w, b)  d = Conv(x, w, b)  s = Add(c, d)  y = Relu(s) }"
    )
    onnx.save(model, tmp_path / "sum.onnx")
    x, w, b = noise(1, 2, 4, 4), noise(2, 2, 1, 1), np.zeros(2, "float32")
    found = open_here(tmp_path / "sum.onnx").evaluate({"x": x, "w": w, "b": b}, ["c"])["c"]
    assert_close(found, np.einsum("oi,nihw->nohw", w[..., 0, 0], x))
