"""A model's samples size it, and everything is measured on them."""

import json

import numpy as np
import pytest

import partitioner
from partitioner.data.preparation import Pixels
from partitioner.data.sampling import batch_of
from partitioner.graph.processing import SCALINGS
from partitioner.operations.processing import with_pixels
from partitioner.plan import profiles
from tests.support.commands import invoke
from tests.support.data import fruit, picture, write_folder
from tests.support.models import Notes, refusal
from tests.support.onnx_models import onnx_file
from tests.support.text import text_model

# As in speech, the values decide how much work follows.
SPEECH = """g (int64[N, 1] frames) => (float[?, 4] y) {
    count = ReduceMax<keepdims = 0>(frames)
    steps = Range(zero, count, one)
    real = Cast<to = 1>(steps)
    column = Unsqueeze(real, axes)
    y = Mul(column, w)
}"""
COLOUR = """g (float[N, channels, height, width] x) => (float[N, 3] y) {
    pooled = GlobalAveragePool(x)
    flat = Flatten(pooled)
    y = Softmax(flat)
}"""


def test_figures_rest_on_the_samples_and_say_so(tmp_path, monkeypatch):
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path))
    constants = {"zero": np.int64(0), "one": np.int64(1), "axes": np.int64([1])}
    path = onnx_file(tmp_path, SPEECH, w=np.ones((1, 4), "float32"), **constants)
    np.savez(tmp_path / "phrase.npz", frames=[[76], [70]])
    guessed = partitioner.load(path)
    model = partitioner.load(guessed, inputs=tmp_path / "phrase.npz")
    assert (guessed.graph.tensors["y"].example, model.graph.tensors["y"].example) == (
        (1, 4),
        (76, 4),
    )
    assert batch_of(model, 3)["frames"].tolist() == [[76], [70], [76]]

    assert partitioner.profile(guessed, "onnxruntime")["sample_kind"] == "generated"
    assert profiles.find(model.graph, "onnxruntime", 1, False) is None
    given = [path, "--inputs", tmp_path / "phrase.npz", "--json"]
    planned = json.loads(invoke("plan", *given, "--stages", 2, "--out", tmp_path / "p").stdout)
    assert planned["estimate"]["sample_kind"] == "real"
    result = json.loads(invoke("bench", *given, "--seconds", 0.2, "--baselines", "unsplit").stdout)
    assert (result["sample_kind"], result["verification"]["inputs"]) == ("real", "given")
    assert result["verification"]["tensors"][-1]["values"] == 76 * 4


def test_text_sets_the_length_until_one_is_given(tmp_path):
    (tmp_path / "lines.txt").write_text("good\n\nbad films\n")
    model = partitioner.load(text_model(tmp_path / "model"), inputs=tmp_path / "lines.txt")
    assert (model.graph.dims, model.graph.samples["count"]) == ({"sequence": 5}, 2)
    longer = partitioner.load(model, dims={"sequence": 8})
    assert longer.graph.sample_kind == "real"
    assert batch_of(longer, 1)["input_ids"].tolist() == [[2, 4, 3, 0, 0, 0, 0, 0]]

    notes, arrays = Notes(), batch_of(model, 2)
    unfit = partitioner.load(longer, inputs=arrays, progress=notes)
    assert (unfit.graph.dims, unfit.graph.sample_kind) == ({"sequence": 8}, "generated")
    assert "figures use generated samples" in notes


def test_text_without_a_tokenizer_is_explained(tmp_path):
    folder = text_model(tmp_path / "model")
    (folder / "tokenizer.json").rename(tmp_path / "tokenizer.json")
    (tmp_path / "lines.txt").write_text("a good film\n")
    for given in (tmp_path / "lines.txt", ["good"]):
        assert "`tokenizer`" in refusal(partitioner.load, folder, inputs=given).detail
    model = partitioner.load(folder, inputs=["good"], tokenizer=tmp_path / "tokenizer.json")
    assert model.graph.dims == {"sequence": 3}


@pytest.mark.parametrize(
    ("classes", "right"),
    [
        (["cherry", "lime", "plum"], 0.75),
        (["Plum", "cherry", "lime"], 0.0),
        (["a", "b", "c"], None),
    ],
)
def test_pictures_size_an_open_model_and_are_scored_by_their_names(tmp_path, classes, right):
    """The model names the strongest channel. A quarter of the pictures have the colour before."""
    path, notes = onnx_file(tmp_path, COLOUR), Notes()
    model = partitioner.load(
        path, inputs=write_folder(tmp_path / "fruit", fruit()), classes=classes
    )
    assert model.graph.dims["channels"] == 3
    assert 20 <= model.graph.dims["height"] < 40
    plan = partitioner.Plan.from_cuts(model, ["pooled"]).with_half_transfer([1])
    accuracy = partitioner.split(model, plan, tmp_path / "b", progress=notes)["verification"][
        "accuracy"
    ]
    assert (accuracy["unsplit"], accuracy["split"]) == (right, right)
    assert accuracy["lossy"] == ["float16 transfer after stage 1"]
    assert accuracy["samples"] == (36 if right is None else 12)


def test_labels_beside_arrays_give_the_accuracy_of_logits(tmp_path):
    path = onnx_file(tmp_path, "g (float[N, 2] x) => (float[N, 2] out) { out = Neg(x) }")
    arrays = {"x": np.float32([[0, 1], [1, 0], [2, 0], [3, 0]]), "y": np.array([0, 1, 1, 0])}
    accuracy = partitioner.split(path, None, tmp_path / "b", inputs=arrays)["verification"][
        "accuracy"
    ]
    assert (accuracy["unsplit"], accuracy["split"], accuracy["lossy"]) == (0.75, 0.75, [])


def test_labels_that_are_numbers_go_by_name_where_the_models_classes_do(tmp_path):
    text = "g (float[N, 3] x) => (float[N, 3, 1] y) { y = Unsqueeze(x, axes) }"
    path = onnx_file(tmp_path, text, axes=np.int64([2]))
    (tmp_path / "t.csv").write_text("a,b,c,label\n9,0,0,1\n0,9,0,2\n")
    model = partitioner.load(path, classes=["1", "2", "3"], columns=["a", "b", "c"])
    manifest = partitioner.split(model, None, tmp_path / "b", inputs=tmp_path / "t.csv")
    assert manifest["verification"]["accuracy"]["split"] == 1
    assert partitioner.predict(tmp_path / "b", tmp_path / "t.csv")["accuracy"] == 1


def test_new_pictures_bring_their_own_size_unless_one_was_given(tmp_path):
    (tmp_path / "small.png").write_bytes(picture((1, 2, 3)))
    model = partitioner.load(
        onnx_file(tmp_path, COLOUR), inputs=write_folder(tmp_path / "f", fruit(1, 0))
    )
    assert partitioner.load(model, inputs=tmp_path / "small.png").graph.dims["height"] == 4
    sized = partitioner.load(model, dims={"height": 9}, inputs=tmp_path / "small.png")
    assert (sized.graph.dims["height"], sized.graph.sample_kind) == (9, "real")


def test_inputs_of_unequal_counts_each_fill_the_batch(tmp_path):
    text = "g (float[N, 1] a, float[M, 1] b) => (float[?, 1] y) { y = Concat<axis = 0>(a, b) }"
    model = partitioner.load(onnx_file(tmp_path, text), inputs={"a": [[1]], "b": [[2], [3]]})
    assert [array.ravel().tolist() for array in batch_of(model, 2).values()] == [[1, 1], [2, 3]]


def test_standardising_adds_to_the_scaling_that_is_remembered(tmp_path):
    model = partitioner.load(onnx_file(tmp_path, COLOUR), pixels="caffe")
    (settings,) = with_pixels(model, Pixels(standardise=True)).graph.processing["pictures"]
    assert settings == {"input": 0, **SCALINGS["caffe"], "standardise": True}
