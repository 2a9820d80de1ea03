"""Named dimensions, held against the sizes that the same model has for other inputs."""

import keras
import numpy as np
import pytest

from tests.decoders import write_decoder
from tests.support.models import noise, open_here
from tests.support.onnx_models import onnx_file

# At the example's length of 4, every axis but the batch has the size 4 or 16.
ATTENTION = """
attention (float[N, sequence_length, 16] x) => (float[N, sequence_length, 16] y) {
    heads = Reshape(x, parted)
    q = Transpose <perm = [0, 2, 1, 3]> (heads)
    k = Transpose <perm = [0, 2, 3, 1]> (heads)
    scores = MatMul(q, k)
    mixed = MatMul(scores, q)
    back = Transpose <perm = [0, 2, 1, 3]> (mixed)
    joined = Reshape(back, whole)
    rows = Reshape(joined, flat)
    product = MatMul(rows, w)
    size = Shape(x)
    again = Reshape(product, size)
    last = Slice(x, before_end, end, axis)
    mean = ReduceMean(x, axis)
    twice = Concat <axis = 1> (x, x)
    pooled = ReduceMean <keepdims = 0> (twice, axis)
    wide = Unsqueeze(pooled, axis)
    y = Sum(x, again, last, mean, wide)
}"""
CONSTANTS = {"parted": [0, 0, 4, 4], "whole": [0, 0, 16], "flat": [-1, 16]}
CONSTANTS |= {"before_end": [-1], "end": [2**30], "axis": [1]}


def check_names(model, feeds, sizes):
    """Each named axis has its name's size when the model runs on other inputs."""
    graph = model.graph
    named = {k: v for k, v in graph.outline.dimensions.items() if not graph.producers[k].is_input}
    for key, values in model.evaluate(feeds, list(named)).items():
        found = [(name, size) for name, size in zip(named[key], values.shape, strict=True) if name]
        assert found == [(name, sizes[name]) for name, _ in found], key
    return named


@pytest.mark.parametrize("length", [1, 4, 7])
def test_names_survive_heads_and_are_not_fooled_by_equal_sizes(length, tmp_path):
    weights = {name: np.array(values) for name, values in CONSTANTS.items()}
    path = onnx_file(tmp_path, ATTENTION, w=noise(16, 16), **weights)
    model = open_here(path, dims={"sequence_length": length})
    named = check_names(model, {"x": noise(3, 5, 16)}, {"batch": 3, "sequence": 5})
    assert named["k"] == ("batch", None, None, "sequence")
    assert named["scores"] == ("batch", None, "sequence", "sequence")
    assert named["y"] == ("batch", "sequence", None)


@pytest.mark.parametrize("fused", [True, False])
def test_a_language_models_names_hold_for_a_longer_step(fused, tmp_path):
    model = open_here(write_decoder(tmp_path, fused, layers=2) / "model.onnx")
    tokens, cache = np.ones((1, 5), "int64"), noise(1, 2, 7, 16)
    known = {"input_ids": tokens, "position_ids": tokens, "attention_mask": np.ones((1, 12), int)}
    feeds = {port.tensor: known.get(port.name, cache) for port in model.graph.inputs}
    sizes = {"batch": 1, "sequence": 5, "past_sequence": 7, "total_sequence": 12}
    assert check_names(model, feeds, sizes)["layers.1.out"] == ("batch", "sequence", None)


def test_keras_layers_keep_only_the_names_of_axes_that_they_do_not_resize(tmp_path):
    layers = keras.layers
    picture = keras.Input((None, None, 3), name="picture")
    x = layers.Conv2D(8, 3, padding="same", name="same")(picture)
    x = layers.Permute((2, 1, 3), name="turned")(x)
    x = layers.Add(name="sum")([x, x])
    x = layers.MaxPooling2D(name="halved")(x)
    keras.Model(picture, layers.GlobalMaxPooling2D(name="pooled")(x)).save(tmp_path / "m.keras")
    for shape in ((1, 8, 8, 3), (1, 8, 6, 3)):
        model = open_here(tmp_path / "m.keras", input_shapes={"picture": shape})
        sizes = {"batch": 3, "height": 10, "width": 14}
        named = check_names(model, {"picture": noise(3, 10, 14, 3)}, sizes)
        assert named["same"] == ("batch", "height", "width", None)
        assert named["halved"] == ("batch", None, None, None)
        assert named["pooled"] == ("batch", None)
