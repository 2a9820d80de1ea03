"""What a verdict says, and whom it blames."""

import json

import numpy as np
import pytest
from PIL import Image

import partitioner
from partitioner import Plan
from partitioner.data.calibration import read_calibration
from partitioner.progress import Progress
from tests.support.commands import invoke, run_script
from tests.support.models import noise, refusal
from tests.support.onnx_models import onnx_file

LOGARITHM = "g (float[N, 4] x) => (float[N, 4] y) { a = Sub(x, one) b = Log(a) y = Neg(b) }"


def test_int8_figures_are_named_as_what_they_are(zoo, tmp_path):
    model, inputs = zoo("fc"), noise(50, 28, 28, 1)
    plan = Plan.from_cuts(model, ["dense1"], ["litert", "litert-int8"])
    check = partitioner.split(model, plan, tmp_path / "int8", inputs=inputs)["verification"]
    partitioner.split(model, None, tmp_path / "exact")
    exact, coarse = (
        partitioner.run(tmp_path / own, inputs)["classes"] for own in ("exact", "int8")
    )
    largest = np.abs(coarse - exact).max()
    root_mean_square = np.linalg.norm(coarse - exact) / np.linalg.norm(exact)
    boundary, output = check["tensors"]
    assert (boundary["measure"], output["measure"]) == ("largest", "root mean square")
    assert output["relative_error"] == pytest.approx(root_mean_square, 1e-3)
    assert output["largest_relative_error"] == pytest.approx(largest / exact.max(), 1e-3)
    first, second, third = check["summary"].split(". ")[1:]
    assert f"largest error in 1 tensor is {boundary['relative_error']:.2g}" in first
    assert f"root mean square of the error in 1 tensor is at most {root_mean_square:.2g}" in second
    assert f"Single values are off by up to {largest:.2g}" in third


def test_a_model_that_is_not_finite_on_generated_inputs_asks_for_real_ones(tmp_path):
    model = partitioner.load(onnx_file(tmp_path, LOGARITHM, one=np.ones(4, "float32")))
    plan = Plan.from_cuts(model, ["b"])
    detail = refusal(partitioner.split, model, plan, tmp_path / "out").detail
    assert "unsplit model is not finite on the generated inputs" in detail
    assert "real samples (`inputs`)" in detail
    assert "target" not in detail
    real = 2 + np.abs(noise(3, 4))
    assert partitioner.split(model, plan, tmp_path / "out", inputs=real)["verification"]["passed"]
    detail = refusal(partitioner.split, model, plan, tmp_path / "out", inputs=-real).detail
    assert "not finite on the given inputs" in detail


def test_infinities_from_real_samples_are_compared_and_named(tmp_path):
    path = onnx_file(tmp_path, LOGARITHM, one=np.ones(4, "float32"))
    check = partitioner.split(path, None, tmp_path / "out", inputs=np.ones((1, 4)))["verification"]
    assert "infinite or NaN values in 'y'" in check["notes"][0]


def test_a_model_that_only_takes_one_sample_is_verified_on_one(tmp_path):
    text = "g (float[N, 4] x) => (float[2, 2] y) { a = MatMul(x, w) y = Reshape(a, square) }"
    path = onnx_file(tmp_path, text, w=noise(4, 4), square=np.array([2, 2]))
    check = partitioner.split(path, None, tmp_path / "out")["verification"]
    assert "fails on a batch of two" in check["notes"][0]


def test_no_samples_prove_nothing(tmp_path):
    empty = np.zeros((0, 4), "float32")
    error = refusal(partitioner.split, onnx_file(tmp_path), None, tmp_path / "out", inputs=empty)
    assert "hold no sample" in error.detail


def test_a_model_whose_tensors_are_empty_by_design_is_compared_by_shape(tmp_path):
    path = onnx_file(tmp_path, "g (float[2, 0] x) => (float[2, 0] y) { a = Exp(x) y = Neg(a) }")
    check = partitioner.split(path, None, tmp_path / "out", inputs=np.zeros((2, 0)))["verification"]
    assert check["notes"] == ["'y' came out empty, so only its shape was compared."]


@pytest.mark.parametrize(("flags", "largest"), [([], 200 / 255), (["--raw-pixels"], 200)])
def test_pictures_to_verify_with_are_scaled_as_in_training(tmp_path, flags, largest):
    path = onnx_file(tmp_path, "g (float[N, 4, 4, 3] x) => (float[N, 4, 4, 3] y) { y = Relu(x) }")
    (tmp_path / "pictures").mkdir()
    Image.new("RGB", (4, 4), (200, 0, 0)).save(tmp_path / "pictures/red.png")
    options = ["--inputs", tmp_path / "pictures", "--out", tmp_path / "out", "--json", *flags]
    (output,) = json.loads(invoke("split", path, *options).stdout)["verification"]["tensors"]
    assert output["scale"] == pytest.approx(largest)


@pytest.mark.parametrize(
    ("names", "largest", "note"),
    [
        (("x", "y"), 200 / 255, "divided by 255"),
        (("x_train", "y_train"), 200 / 255, "divided by 255"),
        (("x", "other"), 200, "fed as they are"),
    ],
)
def test_labelled_pixels_in_an_npz_are_a_data_set(tmp_path, names, largest, note):
    path = onnx_file(tmp_path, "g (float[N, 4, 4, 3] x) => (float[N, 4, 4, 3] y) { y = Relu(x) }")
    arrays = np.full((2, 4, 4, 3), 200, "uint8"), np.arange(2)
    np.savez(tmp_path / "data.npz", **dict(zip(names, arrays, strict=True)))
    options = ["--inputs", tmp_path / "data.npz", "--out", tmp_path / "out", "--json"]
    result = invoke("split", path, *options)
    assert json.loads(result.stdout)["verification"]["tensors"][0]["scale"] == pytest.approx(
        largest
    )
    assert note in result.stderr


def test_an_array_that_is_not_fed_is_named(tmp_path):
    path = onnx_file(
        tmp_path, "g (float[N, 4] x, float[4, 4] w) => (float[N, 4] y) { y = MatMul(x, w) }"
    )
    assert "optional inputs 'w'" in partitioner.load(path).graph.notes[0]
    np.savez(tmp_path / "in.npz", x=noise(1, 4), w=noise(4, 4, seed=1))
    inputs, bundle = ["--inputs", tmp_path / "in.npz"], tmp_path / "out"
    for result in (
        invoke("split", path, *inputs, "--out", bundle),
        invoke("run", bundle, *inputs, "--out", tmp_path / "o.npz"),
        run_script(bundle, tmp_path / "in.npz", "o.npz"),
    ):
        assert "Not given to the model: the arrays ['w']" in result.stderr


def test_classes_that_cannot_be_matched_to_the_models_give_no_accuracy(tmp_path):
    text = "g (float[N, 4] x) => (float[N, 4] y) { y = Softmax(x) }"
    graph = partitioner.load(onnx_file(tmp_path, text)).graph
    for classes, is_scored in (("abcd", True), ("bd", False)):
        rows = "".join(f"1.5,2,3,{n},{classes[n % len(classes)]}\n" for n in range(8))
        (tmp_path / "data.csv").write_text(f"p,q,r,s,label\n{rows}")
        labels = read_calibration(tmp_path / "data.csv", graph, Progress()).labels
        assert (labels is not None) == is_scored
