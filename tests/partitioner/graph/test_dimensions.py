"""Inputs that share a dimension share its size."""

import keras
import numpy as np
import pytest

from tests.support.models import open_here, refusal
from tests.support.onnx_models import onnx_file

PAIR = """g (float[batch, sequence] a, float[sequence, batch] b) => (float[batch, sequence] y) {
    t = Transpose(b)
    y = Add(a, t)
}"""
DECODER = """g (float[N, new] ids, float[N, past] cache, float[N, TOTAL] mask) => (float[N, ?] y) {
    both = Concat<axis = 1>(cache, ids)
    y = Mul(both, mask)
}"""


def examples(graph):
    return {port.name: graph.tensors[port.tensor].example for port in graph.inputs}


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"sequence": 128}},
        {"input_shapes": {"a": (4, 128)}},
        {"input_shapes": {"a": (4, 7), "b": (7, 4)}, "dims": {"sequence": 128}},
        {"samples": {"a": np.ones((2, 128)), "b": np.ones((128, 2))}},
    ],
)
def test_one_setting_moves_all_inputs_whichever_axis_has_the_batch(tmp_path, options):
    graph = open_here(onnx_file(tmp_path, PAIR), **options).graph
    assert examples(graph) == {"a": (1, 128), "b": (128, 1)}
    assert (graph.dims, graph.guessed, graph.flops) == ({"sequence": 128}, (), 128)


@pytest.mark.parametrize("total", ["total", '"past + new"'])
def test_a_decoders_mask_follows_its_other_lengths(tmp_path, total):
    path = onnx_file(tmp_path, DECODER.replace("TOTAL", total))
    assert examples(open_here(path, dims={"new": 5, "past": 100}).graph)["mask"] == (1, 105)
    assert examples(open_here(path, dims={"new": 5}).graph)["mask"] == (1, 37)


def test_a_file_without_names_gets_the_usual_ones(tmp_path):
    ids, mask = keras.Input((None,), name="ids"), keras.Input((None,), name="mask")
    image = keras.Input((None, None, 3), name="image")
    keras.Model([ids, mask, image], [ids * mask, image + 1]).save(tmp_path / "m.keras")
    dims = {"sequence": 9, "height": 6, "width": 8}
    graph = open_here(tmp_path / "m.keras", dims=dims).graph
    assert examples(graph) == {"ids": (1, 9), "mask": (1, 9), "image": (1, 6, 8, 3)}
    assert open_here(tmp_path / "m.keras", dims={"height": 6}).graph.shapes_needed == ["image"]


@pytest.mark.parametrize(
    ("name", "words"), [("sequenze", "Did you mean 'sequence'?"), ("batch", "`batch_size`")]
)
def test_a_wrong_name_is_explained(tmp_path, name, words):
    assert words in refusal(open_here, onnx_file(tmp_path, PAIR), dims={name: 3}).detail
