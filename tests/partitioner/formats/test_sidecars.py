"""What comes with a model says how it is fed, and what does not suit it is left out aloud."""

import json
import zipfile

import flatbuffers
import keras
import numpy as np
import pytest

from partitioner.formats.base import Source
from partitioner.formats.opening import read_graph
from partitioner.formats.zoo import MODELS, building
from partitioner.progress import Progress
from tests.support.onnx_models import onnx_file
from tests.support.text import text_model
from tests.support.tflite import Draft, pack

IMAGE = "g (float[N, 3, H, W] x) => (float[N, 3, 1, 1] y) { y = GlobalMaxPool(x) }"


def read(path):
    reading = read_graph(Progress(), Source(path, path.name))
    return reading["graph"]["processing"], " ".join(reading["notes"])


def test_a_checkpoint_is_read_as_a_folder_or_by_its_file(tmp_path):
    folder = text_model(tmp_path / "model")
    for path in (folder, folder / "model.onnx"):
        assert read(path)[0] == {
            "classes": ["negative", "<b>positive</b>"],
            "tokenizer": {"vocabulary": 8, "max_length": None},
        }


def test_a_lone_files_neighbours_say_nothing_of_it(tmp_path):
    (tmp_path / "labels.txt").write_bytes("\ufeff0 fig\r\n1 pêche\r\n2 7 up\r\n".encode())
    assert read(onnx_file(tmp_path, IMAGE))[0] == {}
    assert read(tmp_path)[0] == {"classes": ["fig", "pêche", "7 up"]}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("labels.txt", "a\nb", "2 class names cannot go with 'y', which has 3"),
        ("labels.txt", "\n", "it is empty"),
        ("tokenizer.json", "{}", "tokenizer.json is not used"),
        ("config.json", "[", "config.json is not used"),
        ("preprocessor_config.json", '{"image_mean": 0, "image_std": 0}', "greater than 0"),
        ("processing.json", '{"version": 2}', "Upgrade Stagecut"),
        ("processing.json", '{"version": 1, "pictures": [{"input": 1}]}', "does not have"),
    ],
)
def test_a_file_that_cannot_hold_is_left_out_with_a_note(tmp_path, name, content, words):
    onnx_file(tmp_path, IMAGE)
    (tmp_path / name).write_text(content)
    processing, notes = read(tmp_path)
    assert processing == {}
    assert words in notes


def test_a_preprocessor_gives_size_and_scaling(tmp_path):
    onnx_file(tmp_path, IMAGE)
    config = {"crop_pct": 0.875, "size": 224, "resample": 3, "image_mean": [0.5], "image_std": 0.25}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    expected = {"size": [224, 224], "resize": "crop", "crop_share": 224 / 256, "filter": "bicubic"}
    assert read(tmp_path)[0] == {
        "pictures": [{"input": 0, "mean": [127.5], "std": [63.75], **expected}]
    }


@pytest.mark.parametrize("is_picture", [True, False])
def test_tflite_metadata_gives_scaling_or_a_tokenizer_and_classes(tmp_path, is_picture):
    draft, builder = Draft(), flatbuffers.Builder()
    shape, dtype = ((1, 1, 1, 3), "FLOAT32") if is_picture else ((1, 3), "INT32")
    ends = [draft.tensor(name, shape, dtype) for name in "xy"]
    draft.operator("NEG", ends[:1], ends[1:])
    draft.graph.inputs, draft.graph.outputs = ends[:1], ends[1:]
    picture = {3: {0: 2, 1: {}}, 4: [{0: 1, 1: {0: np.float32([9]), 1: np.float32([1, 2, 3])}}]}
    text = {4: [{0: 6, 1: {0: r"\W+", 1: [{0: "words.txt"}]}}]}
    subgraph = {2: [picture if is_picture else text], 3: [{6: [{0: "names.txt", 2: 2}]}]}
    builder.Finish(pack(builder, {3: [subgraph]}), file_identifier=b"M001")
    draft.metadata("TFLITE_METADATA", bytes(builder.Output()))
    path = draft.save(tmp_path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("names.txt", "a\nb\nc\n")
        archive.writestr("words.txt", "<PAD> 0\n<START> 1\n<UNKNOWN> 2\nhello 3\n")
    fed = {"pictures": [{"input": 0, "mean": [9], "std": [1, 2, 3]}]}
    fed = fed if is_picture else {"tokenizer": {"vocabulary": 4, "max_length": None}}
    assert read(path) == ({**fed, "classes": ["a", "b", "c"]}, "")


def test_imagenet_weights_come_with_their_scaling_and_names(tmp_path, monkeypatch):
    small = keras.Sequential(
        [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1000)]
    )
    monkeypatch.setattr(building, "make_model", lambda *_: small)
    index = {str(n): ["n0", f"kind_{n}"] for n in range(1000)}
    monkeypatch.setattr("keras.src.applications.imagenet_utils.CLASS_INDEX", index)
    building.save_model(Progress(), MODELS["mobilenet-v2"], tmp_path / "m.keras", "imagenet")
    processing, _ = read(tmp_path / "m.keras")
    assert processing["pictures"] == [{"input": 0, "mean": [127.5], "std": [127.5]}]
    assert processing["classes"] == [f"kind {n}" for n in range(1000)]
