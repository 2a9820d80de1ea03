"""A trained model remembers only what its data bears out."""

from dataclasses import replace

import pytest

from partitioner.data.binding import bind
from partitioner.data.preparation import Preparation
from partitioner.data.recording import processing_after
from partitioner.data.table import StoredArray, Table
from partitioner.graph.processing import SCALINGS, with_picture
from tests.support.models import open_here
from tests.support.onnx_models import onnx_file

GRAPH = "g (float[N, 1, 2, 2] x) => (float[N, 1] y) { a = GlobalMaxPool(x) y = Flatten(a) }"


def recorded(folder, low, high, from_logits=False):
    graph = open_here(onnx_file(folder, GRAPH)).graph
    graph = replace(graph, processing=with_picture({}, 0, SCALINGS["signed"]))
    x = StoredArray("x", "x.npy", (9, 1, 2, 2), "float32", low, high, whole=False)
    table = Table("npz", (x, StoredArray("y", "y.npy", (9,), "int64", 0, 1)), ("no", "yes"))
    return processing_after(graph, table, bind(table, graph, Preparation()), from_logits)


@pytest.mark.parametrize(
    ("low", "high", "is_kept"),
    [(-1, 1, True), (-0.5, 0.7, True), (0, 1, False), (-2.1, 2.6, False)],
)
def test_a_scaling_that_floats_contradict_is_forgotten(tmp_path, low, high, is_kept):
    processing, notes = recorded(tmp_path, low, high)
    assert ("std" in processing["pictures"][0], not notes) == (is_kept, is_kept)


def test_one_linear_value_names_classes_only_as_a_logit(tmp_path):
    assert "classes" not in recorded(tmp_path, -1, 1)[0]
    assert recorded(tmp_path, -1, 1, from_logits=True)[0]["classes"] == ["no", "yes"]
