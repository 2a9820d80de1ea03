"""Blocks of real models, against the names that their frameworks give."""

import re

import keras
import pytest

import partitioner
from partitioner import StagecutError
from partitioner.formats.zoo import Entry
from partitioner.formats.zoo.building import make_model
from tests.support.graphs import without_names
from tests.support.models import SHARED, needs_shared, open_here, shared_models
from tests.support.outlines import check_outline, children, labels, members

pytestmark = pytest.mark.wide

# What the names of the layers in one block begin with, and how many such blocks there are.
APPLICATIONS = {
    "ResNet50": (r"conv\d_block\d+", 16),
    "MobileNetV2": (r"block_\d+", 16),
    "EfficientNetB0": (r"block\d[a-z]", 16),
    "DenseNet121": (r"conv\d_block\d+", 58),
    "VGG16": (r"block\d", 5),
}


def application(family, size=64):
    keras.backend.clear_session()
    original = make_model(Entry(family, "", family), input_shape=(size, size, 3))
    return original, partitioner.load(original)


@pytest.mark.parametrize("family", APPLICATIONS)
def test_blocks_hold_the_layers_that_keras_names_after_them(family):
    (original, model), (pattern, count) = application(family), APPLICATIONS[family]
    check_outline(model.graph)
    expected = {}
    for layer in original.layers:
        if prefix := re.match(f"({pattern})_", layer.name):
            expected.setdefault(prefix[1], []).append(layer)
    assert len(expected) == count
    blocks = {block.name: block for block in model.graph.outline.blocks}
    figures = {block["name"]: block for block in model.blocks()}
    for name, layers in expected.items():
        assert set(members(model.graph, blocks[name])) == {layer.name for layer in layers}
        assert figures[name]["params"] == sum(layer.count_params() for layer in layers)
        assert len(figures[name]["crossing"]) == 1
    if family == "ResNet50":
        assert labels(model.graph) == ["stem", "conv2", "conv3", "conv4", "conv5", "head"]
        bare = without_names(model.graph)
        ends = [bare.nodes[bare.outline.order[b.end - 1]].outputs[0].id for b in children(bare)]
        assert ends[1:-1] == [f"{name}_out" for name in expected]


def test_inception_has_a_block_for_each_of_its_mixtures():
    graph = application("InceptionV3", 96)[1].graph
    check_outline(graph)
    assert labels(graph) == ["stem", *(f"mixed{number}" for number in range(11)), "head"]


@needs_shared
@pytest.mark.parametrize(
    "name", [r["name"] for r in shared_models() if "options" not in r and "reference" in r]
)
def test_real_files_have_sound_outlines(name):
    check_outline(open_here(SHARED / "models" / name).graph)


def test_minilm_is_its_embeddings_and_six_layers():
    try:
        model = partitioner.load("hf:Xenova/all-MiniLM-L6-v2")
    except StagecutError as error:
        if not error.code.startswith("hub_"):
            raise
        pytest.skip(f"The Hub cannot be reached: {error.detail}")
    graph = model.graph
    check_outline(graph)
    assert labels(graph) == ["embeddings", "mask", *(f"layer {number}" for number in range(6))]
    for block in children(graph)[2:]:
        own = {key for key in graph.by_id if key.startswith(f"{block.name}/")}
        assert set(members(graph, block)) == own
    (layer,) = (block for block in model.blocks() if block["name"] == "/encoder/layer.2")
    assert [tensor["shape"] for tensor in layer["crossing"]] == [
        ["batch", "sequence", 384],
        ["batch", 1, 1, "sequence"],
    ]
