"""ONNX models whose inputs are more than a batch of fixed-size rows."""

import numpy as np
import pytest

import partitioner
from partitioner import Plan
from tests.support.commands import invoke, run_script
from tests.support.models import assert_close, node_per_stage, noise, refusal, split_and_run
from tests.support.onnx_models import onnx_file, runtime_outputs

CONTRIBUTED = """
g (float[N, H, W, 4] x) => (float[N, H, W, 4] y) {
    a = com.microsoft.FusedMatMul <alpha = 0.5> (x, w)
    b = com.microsoft.Gelu(a)
    c = Add(b, x)
    y = Tanh(c)
}"""
RECURRENT = """
g (float[{batch}, 4] x, float[1, {batch}, 4] state) => (float[1, {batch}, 4] y) {{
    a = Tanh(x)
    first = Constant <value = int64[1] {{0}}> ()
    steps = Unsqueeze(a, first)
    every, last = RNN <hidden_size = 4> (steps, w, r, "", "", state)
    y = Sigmoid(last)
}}"""
DECODER = """
g (int64[B, S] ids, int64[B, Total] mask, float[B, P, 4] past)
        => (float[B, S, 4] y, float[B, Total, 4] present) {
    new = Gather(w, ids)
    present = Concat <axis = 1> (past, new)
    keys = Transpose <perm = [0, 2, 1]> (present)
    scores = MatMul(new, keys)
    kept = Cast <to = 1> (mask)
    second = Constant <value = int64[1] {1}> ()
    spread = Unsqueeze(kept, second)
    masked = Mul(scores, spread)
    y = MatMul(masked, present)
}"""


def assert_example_runs(bundle):
    result = run_script(bundle, "sample_inputs.npz", "out.npz")
    assert result.returncode == 0, result.stderr


def test_the_runtimes_own_operators_get_their_types_and_shapes_from_samples(tmp_path):
    path, sample = onnx_file(tmp_path, CONTRIBUTED), noise(2, 5, 3, 4)
    assert partitioner.load(path).graph.tensors["b"].dtype == "float32"
    assert partitioner.load(path, inputs=sample).graph.tensors["b"].example == (1, 5, 3, 4)
    model = partitioner.load(path)
    split_and_run(model, node_per_stage(model.graph), sample, tmp_path)
    other = noise(1, 2, 7, 4)
    assert_close(partitioner.run(tmp_path / "bundle", other), runtime_outputs(path, x=other))
    assert_example_runs(tmp_path / "bundle")


@pytest.mark.parametrize("batch", ["B", "?"], ids=["named", "unnamed"])
@pytest.mark.parametrize("shapes", [{}, {"x": (3, 4), "state": (1, 3, 4)}], ids=["open", "given"])
def test_a_state_with_its_batch_on_the_second_axis(tmp_path, batch, shapes):
    weights = {"w": noise(1, 4, 4), "r": noise(1, 4, 4, seed=1)}
    path = onnx_file(tmp_path, RECURRENT.format(batch=batch), **weights)
    model = partitioner.load(path, input_shapes=shapes)
    assert [port["batch_axis"] for port in model.graph.to_dict()["inputs"]] == [0, 1]
    manifest = partitioner.split(model, Plan.from_cuts(model, ["steps"]), tmp_path / "out")
    assert manifest["verification"]["notes"] == []
    inputs = {"x": noise(5, 4), "state": noise(1, 5, 4)}
    assert_close(partitioner.run(tmp_path / "out", inputs), runtime_outputs(path, **inputs))
    assert_example_runs(tmp_path / "out")


def test_a_decoder_runs_on_generated_inputs_and_on_an_empty_cache(tmp_path):
    path = onnx_file(tmp_path, DECODER)
    model = partitioner.load(path)
    assert [port["example"][1] for port in model.graph.to_dict()["inputs"]] == [32, 64, 32]
    partitioner.split(model, Plan.from_cuts(model, ["scores"]), tmp_path / "out")
    ids, past = np.array([[1, 3, 2]]), np.zeros((1, 0, 4), "float32")
    first = {"ids": ids, "mask": np.ones_like(ids), "past": past}
    outputs = list(partitioner.run(tmp_path / "out", first).values())
    assert_close(outputs, runtime_outputs(path, **first))
    assert partitioner.split(path, None, tmp_path / "out", inputs=first)["verification"]["passed"]
    shapes = (f"--input-shape={shape}" for shape in ("ids=1,3", "mask=1,3", "past=1,0,4"))
    assert invoke("split", path, *shapes, "--stages", 2, "--out", tmp_path / "out").exit_code == 0


def test_a_first_axis_that_is_no_batch_is_left_as_given(tmp_path):
    text = "g (float[T] x) => (float[?, 4] y) { frames = Reshape(x, shape) y = MatMul(frames, w) }"
    path = onnx_file(tmp_path, text, w=noise(4, 4), shape=np.array([5, 4]))
    graph = partitioner.load(path, input_shapes={"x": [20]}).graph
    assert (graph.tensors["x"].example, graph.fixed_batch) == ((20,), 1)


@pytest.mark.parametrize("command", [["split", "--out", "out"], ["bench"], ["profile"]])
def test_a_length_that_fails_is_called_a_guess(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    text = "g (float[N, T] x) => (float[N, 4] y) { a = Relu(x) y = MatMul(a, w) }"
    result = invoke(command[0], onnx_file(tmp_path, text), *command[1:])
    assert "(1, 32) was a guess" in result.output
    assert "--input-shape" in result.output


def test_an_example_that_would_fail_is_not_shipped(tmp_path):
    text = "g (float[4] x, int64[2] shape) => (float[?, ?] y) { a = Relu(x) y = Reshape(a, shape) }"
    inputs = {"x": noise(4), "shape": np.array([2, 2])}
    manifest = partitioner.split(onnx_file(tmp_path, text), None, tmp_path / "out", inputs=inputs)
    assert "no sample_inputs.npz" in manifest["notes"][0]
    assert not (tmp_path / "out/sample_inputs.npz").exists()
    np.savez(tmp_path / "bad.npz", x=noise(4), shape=np.array([3, 3]))
    failed = run_script(tmp_path / "out", tmp_path / "bad.npz", "out.npz")
    assert "Stage 1 failed" in failed.stderr
    assert "Traceback" not in failed.stderr


@pytest.mark.parametrize("spelling", ["scalar", "", "()"])
def test_a_scalar_input_can_be_declared(tmp_path, spelling):
    text = "g (float[N, 4] x, float[] gain) => (float[N, 4] y) { y = Mul(x, gain) }"
    path = onnx_file(tmp_path, text)
    assert refusal(partitioner.split, path, None, tmp_path / "out").code == "shape_needed"
    invoke("split", path, f"--input-shape=gain={spelling}", "--out", tmp_path / "out")
    assert np.load(tmp_path / "out/sample_inputs.npz")["gain"].shape == ()
