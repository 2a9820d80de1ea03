"""Pictures, rows and text become what the libraries that train models would make of them."""

import io
from pathlib import PurePosixPath

import keras
import numpy as np
import pytest
from PIL import Image

from partitioner.formats.checkpoint_configs import pictures
from partitioner.formats.tokenizer_files import word_pieces
from partitioner.graph.processing import SCALINGS
from partitioner.runtime.answers import accuracy, answer, class_scores
from partitioner.runtime.feeding import Feeder
from partitioner.runtime.sources import read_request
from tests.support.data import encoded
from tests.support.text import WORDS

PIXELS = np.random.default_rng(0).integers(0, 256, (30, 50, 3), "uint8")
FILES = {PurePosixPath("a.png"): lambda: io.BytesIO(encoded(Image.fromarray(PIXELS)))}


def port(shape, dtype="float32", name="x", **more):
    return {"id": name, "name": name, "shape": shape, "dtype": dtype, **more}


def fed(request):
    return answer(request, lambda feeds: feeds)["x"]


@pytest.mark.parametrize(
    ("name", "mode"), [("signed", "tf"), ("imagenet", "torch"), ("caffe", "caffe")]
)
def test_scalings_equal_keras(name, mode):
    expected = keras.applications.imagenet_utils.preprocess_input(PIXELS[None] * 1.0, mode=mode)
    last = Feeder([port([None, 30, 50, 3], picture=SCALINGS[name])], print)
    first = Feeder([port([None, 3, 30, 50], picture=SCALINGS[name])], print)
    for request in (last.pictures(FILES), last.arrays(PIXELS[None])):
        np.testing.assert_allclose(fed(request), expected, atol=1e-4)
    for request in (first.pictures(FILES), first.arrays(PIXELS.transpose(2, 0, 1)[None])):
        np.testing.assert_allclose(fed(request), expected.transpose(0, 3, 1, 2), atol=1e-4)


def test_a_checkpoints_crop_keeps_the_middle_of_the_resized_picture():
    config = {"size": {"shortest_edge": 18}, "do_center_crop": True, "crop_size": 12, "resample": 3}
    (settings,) = pictures({**config, "do_rescale": False})["pictures"]
    found = fed(Feeder([port([None, None, None, 3], picture=settings)], print).pictures(FILES))
    expected = Image.fromarray(PIXELS).resize((30, 18), Image.BICUBIC).crop((9, 3, 21, 15))
    np.testing.assert_allclose(found[0], expected, atol=1)


def test_pixels_are_quantised_for_an_integer_input():
    described = port([1, 30, 50, 3], "int8", picture=SCALINGS["unit"], quantisation=[1 / 255, -128])
    found = fed(Feeder([described], print).pictures(FILES))
    np.testing.assert_array_equal(found[0], PIXELS.astype(int) - 128)


@pytest.mark.parametrize(
    ("dtype", "divisor", "words"),
    [("uint8", 255, "divided by 255"), ("int64", 255, "raw pixels"), ("float32", 1, "as they are")],
)
def test_only_integers_are_taken_for_raw_pixels(dtype, divisor, words):
    notes = []
    feeder = Feeder([port([None, 30, 50, 3], picture=SCALINGS["unit"])], notes.append)
    np.testing.assert_allclose(
        fed(feeder.arrays(PIXELS[None].astype(dtype)))[0], PIXELS / divisor, 1e-6
    )
    assert words in notes[0]


def test_a_fixed_batch_is_filled_and_the_filling_dropped():
    rows = np.arange(10, dtype="float32").reshape(5, 2)
    request = Feeder([port([3, 2])], print).rows(rows)
    assert [feeds["x"].shape for feeds, *_ in request.batches()] == [(3, 2)] * 2
    np.testing.assert_array_equal(fed(request), rows)


def test_floats_are_standardised_as_in_training():
    feeder = Feeder([port([None, 30, 50, 3], picture=SCALINGS["standardised"])], print)
    expected = (PIXELS - PIXELS.mean()) / PIXELS.std()
    for given in (PIXELS, PIXELS / 255, expected):
        np.testing.assert_allclose(fed(feeder.arrays(given[None]))[0], expected, atol=1e-5)


def test_a_model_of_any_size_gets_the_size_that_was_verified():
    described = port([None, None, None, 3], example=[1, 6, 8, 3])
    assert fed(Feeder([described], print).pictures(FILES)).shape == (1, 6, 8, 3)


def test_batches_are_joined_on_the_axis_that_holds_them():
    rows = np.arange(128, dtype="float32").reshape(64, 2)
    request = Feeder([port([None, 2])], print).rows(rows)
    state = answer(request, lambda feeds: {"x": np.stack([feeds["x"]] * 32)}, [port([32, None, 2])])
    np.testing.assert_array_equal(state["x"], [rows] * 32)
    with pytest.raises(ValueError, match="Give just 32 at a time"):
        answer(request, lambda feeds: {"x": feeds["x"].sum(axis=0)})


def test_classes_that_differ_in_capitals_are_told_apart():
    ranking = [[("A", 1.0)], [("b", 1.0)]]
    assert accuracy({"classes": ["A", "a", "b"]}, ranking, ["a", "B"]) == 0.5


def test_token_numbers_are_still_a_table(tmp_path):
    feeder = Feeder([port([None, 3], "int32")], print, word_pieces(WORDS).tokenizer)
    for text, ids in (("2 5 3", [2, 5, 3]), ("good", [2, 4, 3])):
        (tmp_path / "t.txt").write_text(text.replace(" ", ","))
        assert fed(read_request(feeder, tmp_path / "t.txt")).tolist() == [ids]


def test_text_fills_each_input_by_its_name_and_axis():
    ports = [
        port([None, None], "int64", "tokens", batch_axis=1),
        port([None, None], "bool", "padding_mask"),
        port([None, None], "int32", "position_ids"),
        port([None], "int64", "lengths"),
    ]
    notes = []
    feeder = Feeder(ports, notes.append, word_pieces(WORDS).tokenizer, most_tokens=5)
    feeds = feeder.text_feeds(["Good", "bad films, bad"], None)
    assert feeds["tokens"].T.tolist() == [[2, 4, 3, 0, 0], [2, 5, 6, 7, 3]]
    assert feeds["padding_mask"].tolist() == [[1, 1, 1, 0, 0], [1] * 5]
    assert feeds["position_ids"][1].tolist() == [0, 1, 2, 3, 4]
    assert feeds["lengths"].tolist() == [3, 5]
    assert notes == ["1 of 2 texts are cut to 5 tokens."]


@pytest.mark.parametrize(
    ("described", "output", "expected"),
    [
        ({"scores": "logits"}, np.log([[1.0, 3.0]]), [0.25, 0.75]),
        ({"scores": "logits"}, np.log([[3.0]]), [0.25, 0.75]),
        ({"scores": "probabilities"}, np.array([[0.75]]), [0.25, 0.75]),
        (
            {"scores": "probabilities", "quantisation": [1 / 256, 0]},
            np.uint8([[64, 192]]),
            [0.25, 0.75],
        ),
    ],
)
def test_scores_are_probabilities(described, output, expected):
    np.testing.assert_allclose(class_scores(described, output, 1), [expected])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffB;kind;a\r\n2;fig;1\r\n;;\r\n", [[1, 2]]),
        ("1,2", [[1, 2]]),
        ("0,1\n1,2", [[1, 2]]),
        ("a;b\n1,5;2\n", "plain number"),
        ("a,c\n1,2\n", r"lacks the model's columns \['b'\]"),
        ("1,2,3\n", "has 3 columns"),
    ],
)
def test_the_script_reads_plain_tables_and_guesses_at_no_others(tmp_path, text, expected):
    (tmp_path / "t.csv").write_bytes(text.encode())
    feeder = Feeder([port([None, 2], columns=["a", "b"])], print)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            read_request(feeder, tmp_path / "t.csv")
    else:
        assert fed(read_request(feeder, tmp_path / "t.csv")).tolist() == expected
