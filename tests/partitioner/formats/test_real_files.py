"""Files from public repositories, against the runtimes that they were made for."""

import math
from itertools import pairwise

import keras
import numpy as np
import pytest

import partitioner
from partitioner import Plan, Stage, limits
from partitioner.formats.zoo import Entry
from partitioner.formats.zoo.building import make_model
from tests.support.models import (
    SHARED,
    assert_close,
    needs_shared,
    open_here,
    refusal,
    run_here,
    shared_models,
    split_and_run,
)

pytestmark = pytest.mark.slow
FOLDER = SHARED / "models"
RUNNABLE = [row for row in shared_models() if "reference" in row]
wide = pytest.mark.wide
# Between them: depthwise kernels, gates, sums, branches, preprocessing, and a family's own layer.
SAMPLED = {"MobileNetV3Small": 64, "EfficientNetB0": 64, "ConvNeXtTiny": 64, "InceptionV3": 96}
OTHERS = {
    **dict.fromkeys(["MobileNet", "MobileNetV2", "ResNet50", "ResNet50V2", "DenseNet121"], 64),
    **dict.fromkeys(["EfficientNetV2B0", "NASNetMobile", "VGG16"], 64),
    "Xception": 96,
}
FAMILIES = [*SAMPLED.items(), *(pytest.param(*family, marks=wide) for family in OTHERS.items())]
KERAS_FILES = [row for row in RUNNABLE if "keras" in row["saved_with"]]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=[row["name"] for row in rows])


def options_of(row):
    flag, value = row.get("options", ["", ""])
    if flag == "--input-shape":
        name, sizes = value.split("=")
        return {"input_shapes": {name: tuple(map(int, sizes.split(",")))}}
    return {"weights": FOLDER / value} if flag else {}


def reference_of(row):
    arrays = np.load(FOLDER / row["reference"]["file"])
    return (
        [arrays[key] for key in sorted(arrays) if key.startswith(side)] for side in ("in", "out")
    )


@needs_shared
@each(RUNNABLE)
@pytest.mark.parametrize("count", [pytest.param(2, marks=wide), 3])
def test_cut_in_two_and_in_three(row, count, tmp_path):
    inputs, expected = reference_of(row)
    model = partitioner.load(FOLDER / row["name"], **options_of(row))
    assert_close(split_and_run(model, Plan.balanced(model, count), inputs, tmp_path)[1], expected)


@needs_shared
@each(KERAS_FILES)
def test_keras_files_cut_at_many_positions_at_once(row):
    """Every position is cut in one of the plans, which are as few as the limit on stages allows."""
    inputs, expected = reference_of(row)
    opened = open_here(FOLDER / row["name"], **options_of(row))
    ids = tuple(node.id for node in opened.graph.operations)
    plans = math.ceil(len(ids) / (limits.MAX_STAGES - 1))
    for first in range(1, plans + 1):
        ends = pairwise([0, *range(first, len(ids), plans), len(ids)])
        plan = Plan(tuple(Stage(ids[start:end]) for start, end in ends))
        assert_close(run_here(opened, plan, inputs), expected)


@wide
@needs_shared
@each(KERAS_FILES)
def test_keras_files_cut_at_every_position(row):
    inputs, expected = reference_of(row)
    opened = open_here(FOLDER / row["name"], **options_of(row))
    ids = tuple(node.id for node in opened.graph.operations)
    for position in range(1, len(ids)):
        plan = Plan((Stage(ids[:position]), Stage(ids[position:])))
        assert_close(run_here(opened, plan, inputs), expected)


@needs_shared
@each([row for row in shared_models() if "message_names" in row])
def test_the_others_give_their_message(row, tmp_path):
    assert (
        row["message_names"]
        in refusal(partitioner.split, FOLDER / row["name"], None, tmp_path).detail
    )


@pytest.mark.parametrize(("family", "size"), FAMILIES)
def test_keras_applications_split_exactly(family, size, tmp_path):
    keras.backend.clear_session()
    original = make_model(Entry(family, "", family), input_shape=(size, size, 3))
    model = partitioner.load(original)
    sample = np.random.default_rng(1).random((2, size, size, 3), "float32")
    manifest = partitioner.split(model, Plan.balanced(model, 3), tmp_path, inputs=sample)
    assert manifest["verification"]["passed"]
    assert manifest["verification"]["reference"] == "the unsplit model as Keras loads it"
    assert model.graph.params == original.count_params()
