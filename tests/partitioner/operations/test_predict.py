"""A bundle answers pictures, rows and text by name, with Stagecut and without."""

import json
import math

import numpy as np
import pytest

import partitioner
from tests.support.commands import invoke, run_script
from tests.support.data import picture, workbook
from tests.support.models import refusal
from tests.support.onnx_models import onnx_file
from tests.support.text import text_model

TABLE = "g (float[N, 2] x) => (float[N, 2] y) { a = Relu(x) y = Softmax(a) }"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    model = partitioner.load(text_model(folder / "text"))
    partitioner.split(model, partitioner.Plan.balanced(model, 2), folder / "of_text")
    options = ["--column", "red", "--column", "green", "--class", "cherry", "--class", "lime"]
    assert (
        invoke("split", onnx_file(folder, TABLE), *options, "--out", folder / "of_rows").exit_code
        == 0
    )
    return folder


def test_text_is_answered_beside_the_unsplit_model(folder):
    result = partitioner.predict(
        folder / "of_text", text=["Good good film", "bad"], top=1, unsplit=folder / "text"
    )
    assert result["predictions"] == [
        [{"label": "<b>positive</b>", "score": pytest.approx(1 / (1 + math.exp(-2)))}],
        [{"label": "negative", "score": pytest.approx(1 / (1 + math.exp(-1)))}],
    ]
    assert result["unsplit"]["predictions"] == result["predictions"]
    assert result["unsplit"]["relative_error"] == 0
    assert [stage["time_ms"] > 0 for stage in result["stages"]] == [True, True]
    other = refusal(
        partitioner.predict, folder / "of_text", text="a", unsplit=folder / "model.onnx"
    )
    assert "other inputs or outputs" in other.detail


def test_the_script_takes_lines_of_text(folder):
    (folder / "lines.txt").write_text("bad film\n\x1b[2Jgood\n")
    done = run_script(folder / "of_text", folder / "lines.txt", "--top", "1")
    assert "bad film: negative 73.1%\n\\x1b[2Jgood:" in done.stdout
    assert "tokenizers" in (folder / "of_text/requirements.txt").read_text()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", b"id;GREEN;kind;red\nfirst;2,5;;0,5\n"),
        ("t.csv", b"0.5,2.5\n"),
        ("t.xlsx", workbook(sheet=[["green", "red"], [2.5, 0.5]])),
    ],
    ids=["by name", "one bare row", "workbook"],
)
def test_columns_are_taken_by_their_names(folder, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    arguments = ["--inputs", tmp_path / name, "--out", tmp_path / "o.npz", "--json"]
    result = json.loads(invoke("run", folder / "of_rows", *arguments).stdout)
    lime = pytest.approx(1 / (1 + math.exp(-2)))
    assert result["predictions"][0][0] == {"label": "lime", "score": lime}
    assert np.load(tmp_path / "o.npz")["y"][0, 1] == lime


@pytest.mark.parametrize(
    ("bundle", "name", "content", "words"),
    [
        ("of_rows", "t.csv", b"red,blue\n1,2\n", "lacks the model's column 'green'"),
        ("of_rows", "p.png", picture(0), "takes no pictures"),
        ("of_rows", "p.heic", b"\0\0\0\x18ftypheic", "Save it as JPEG"),
        ("of_rows", "t.txt", b"a good film\n", "no tokenizer"),
        ("of_text", "t.csv", b"text,label\ngood,1\n", "as .txt"),
        ("of_text", "t.txt", b"\n \n", "is empty"),
        ("of_text", "t.txt", "très bon".encode("cp1252"), "--encoding"),
    ],
)
def test_an_input_of_the_wrong_kind_names_the_remedy(
    folder, tmp_path, bundle, name, content, words
):
    (tmp_path / name).write_bytes(content)
    done = invoke("run", folder / bundle, "--inputs", tmp_path / name)
    assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"classes": ["a", "b", "c"]}, "which has 2 classes"),
        ({"columns": ["a"]}, "takes 2 values"),
        ({"pixels": "signed"}, "not that of a picture"),
        ({"pixels": "signed", "pixel_std": 2}, "Give either"),
    ],
)
def test_processing_that_cannot_hold_is_refused(folder, options, words):
    assert words in refusal(partitioner.load, folder / "model.onnx", **options).detail
