"""What an ONNX stage can take, give and keep."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import partitioner
from partitioner import Plan
from tests.support.commands import run_script
from tests.support.models import assert_close, node_per_stage, noise, split_and_run
from tests.support.onnx_models import CHAIN, onnx_file, onnx_model, runtime_outputs


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "int4", "uint4"]
)
def test_a_narrow_type_crosses_a_split(tmp_path, dtype):
    narrow = getattr(ml_dtypes, dtype)
    number = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(narrow))
    text = f"""g (float[N, 3] x) => (float[N, 3] y) {{
        narrow = Cast <to = {number}> (x) y = Cast <to = 1> (narrow)
    }}"""
    model = partitioner.load(onnx_file(tmp_path, text))
    sample = np.arange(9, dtype="float32").reshape(3, 3) % 8 * (1 if "uint" in dtype else -1)
    sample *= 1 if "int" in dtype else 1.1
    manifest, (outputs,) = split_and_run(model, node_per_stage(model.graph), sample, tmp_path)
    assert manifest["tensors"]["narrow"]["dtype"] == dtype
    assert np.array_equal(outputs, sample.astype(narrow).astype("float32"))
    assert "ml-dtypes" in (tmp_path / "bundle/requirements.txt").read_text().split()
    assert run_script(tmp_path / "bundle", "sample_inputs.npz", "out.npz").returncode == 0


def test_a_narrow_type_passes_through_a_running_pipeline(tmp_path):
    text = "g (float[N, 4] x) => (float[N, 4] y) { a = Cast <to = 22> (x) y = Cast <to = 1> (a) }"
    model = partitioner.load(onnx_file(tmp_path, text))
    plan = node_per_stage(model.graph)
    result = partitioner.benchmark(model, plan, seconds=0.1, baselines="unsplit")
    assert result["verification"]["max_abs_error"] == 0
    assert result["latency_ms"]["count"] > 0


def test_a_stored_output_is_handed_out(tmp_path):
    text = "g (float[N, 4] x) => (float[N, 4] y, float[4, 4] w) { a = MatMul(x, w) y = Relu(a) }"
    path, sample = onnx_file(tmp_path, text), noise(3, 4)
    model = partitioner.load(path)
    manifest, outputs = split_and_run(model, node_per_stage(model.graph), sample, tmp_path)
    assert_close(outputs, runtime_outputs(path, x=sample))
    assert manifest["verification"]["notes"] == []
    assert model.graph.params == 16


def test_a_model_that_the_runtime_has_optimised_and_saved_can_be_cut(tmp_path):
    text = """g (float[N, 16, 8, 8] x) => (float[N, 16, 4, 4] y) {
        a = Conv(x, w) b = Relu(a) y = Conv(b, w)
    }"""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(onnx_file(tmp_path, text, w=noise(16, 16, 3, 3)), options)
    domains = {node.domain for node in onnx.load(tmp_path / "optimised.onnx").graph.node}
    if "com.microsoft.nchwc" not in domains:
        pytest.skip("ONNX Runtime has no blocked layout for this processor.")
    model, sample = partitioner.load(tmp_path / "optimised.onnx"), noise(2, 16, 8, 8)
    _, outputs = split_and_run(model, node_per_stage(model.graph), sample, tmp_path)
    assert_close(outputs, runtime_outputs(tmp_path / "model.onnx", x=sample))


def test_stages_keep_metadata_and_the_names_of_dimensions(tmp_path):
    whole = onnx_model(CHAIN.replace("[N, 4]", "[batch, tokens, 4]"))
    onnx.helper.set_model_props(whole, {"labels": "cat,dog"})
    whole.doc_string, whole.model_version = "A chain.", 7
    onnx.save_model(whole, tmp_path / "m.onnx")
    model = partitioner.load(tmp_path / "m.onnx")
    partitioner.split(model, Plan.from_cuts(model, ["b"]), tmp_path / "out")
    for number in (1, 2):
        session = onnxruntime.InferenceSession(tmp_path / f"out/stage_{number}.onnx")
        facts = session.get_modelmeta()
        assert facts.custom_metadata_map == {"labels": "cat,dog"}
        assert (facts.description, facts.version) == ("A chain.", 7)
        for port in (*session.get_inputs(), *session.get_outputs()):
            assert port.shape == ["batch", "tokens", 4]


def test_external_data_counts_as_the_models_own_whatever_its_name(tmp_path, monkeypatch):
    (tmp_path / "weights").mkdir()
    (tmp_path / "model.notes").write_text("not the model's")
    external = {"save_as_external_data": True, "location": f"weights/{'w' * 130}.bin"}
    weights = np.ones((4, 4_000_000), "float32")
    whole = onnx_model("g (float[N, 4] x) => (float[N, ?] y) { y = MatMul(x, w) }", w=weights)
    onnx.save_model(whole, tmp_path / "model.onnx", **external)
    monkeypatch.setattr("partitioner.limits.IMPORT_BASE_MEMORY_BYTES", 2 * weights.nbytes)
    model = partitioner.load(tmp_path / "model.onnx")
    assert model.files == [tmp_path / "model.onnx", tmp_path / external["location"]]
    assert not model.graph.blockers


def test_a_model_that_is_one_branch_says_so(tmp_path):
    text = """g (float[N, 2] x, int64 rate) => (float[N, 2] y) {
        high = Constant <value = int64 {16000}> ()
        is_high = Equal(rate, high)
        y = If(is_high) <
            then_branch = yes () => (float[N, 2] t) <float[2, 2] u = {1, 2, 3, 4}> {
                t = MatMul(x, u)
            },
            else_branch = no () => (float[N, 2] e) <float[2] v = {5, 6}> { e = Mul(x, v) }
        >
    }"""
    model = partitioner.load(onnx_file(tmp_path, text))
    assert model.graph.params == 6
    (note,) = model.graph.notes
    assert "The If node 'y' holds 100% of the model's weights" in note
    assert partitioner.split(model, Plan.balanced(model, 2), tmp_path / "out")["notes"] == [note]
