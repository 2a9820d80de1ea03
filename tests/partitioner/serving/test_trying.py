"""A served bundle's answers in words."""

import io
import zipfile

import numpy as np
import pytest

import partitioner
from partitioner.data.trying import Trying
from partitioner.runtime.serving.protocol import TRY_PATH
from tests.support.models import noise
from tests.support.onnx_models import onnx_file, runtime_outputs
from tests.support.pictures import picture
from tests.support.served import client_of

COLOURS = """
g (float[N, 3, 2, 2] x) => (float[N, 3] y) {
    a = Flatten(x)
    b = MatMul(a, w)
    y = Softmax(b)
}"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Its classes are the channels of a picture."""
    folder = tmp_path_factory.mktemp("colours")
    source = onnx_file(folder, COLOURS, w=np.eye(3, dtype="float32").repeat(4, axis=0))
    model = partitioner.load(source, classes=["red", "green", "blue"])
    partitioner.split(model, partitioner.Plan.from_cuts(model, ["a"]), folder / "bundle")
    with (
        partitioner.serve(folder / "bundle", port=0, max_request_mb=1) as service,
        client_of(service.url) as client,
    ):
        yield source, service, lambda body, **q: client.post(TRY_PATH, content=body, params=q)


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def tops(answer):
    assert answer.status_code == 200, answer.text
    return [best[0]["label"] for best in answer.json()["predictions"]]


def test_each_kind_of_input_is_answered_and_counted(served):
    source, service, ask = served
    before = service.status()["requests"]["answered"]
    answer = ask(picture("blue"), filename="sky.png", top=2)
    assert (tops(answer), answer.json()["samples"]) == (["blue"], ["sky.png"])
    assert len(answer.json()["predictions"][0]) == 2
    files = {"red/a.png": picture("red"), "red/b.png": picture("lime"), "notes.txt": "?"}
    answer = ask(zipped(files))
    assert (tops(answer), answer.json()["accuracy"]) == (["red", "green"], 0.5)
    answer = ask("\ufeff" + "0;0;0;0;1;1;1;1;0;0;0;0\r\n" * 500, filename="rows.csv")
    assert tops(answer) == ["green"] * 100
    assert "Only the first 100 of 500 samples are answered." in answer.json()["notes"]
    # As a German Excel saves it, with a title, decimal commas and the right answers.
    lines = ["Farben", "", ";".join("abcdefghijkl") + ";label"]
    lines += ["0,5;" * 4 + "0;" * 8 + "red", "0;" * 8 + "0,5;" * 4 + "green"]
    answer = ask("\r\n".join(lines).encode("utf-16"), filename="farben.csv")
    assert (tops(answer), answer.json()["accuracy"]) == (["red", "blue"], 0.5)
    x = noise(2, 3, 2, 2)
    for body in (saved(x), zipped({"x.npy": saved(x)})):
        (output,) = ask(body).json()["outputs"]
        np.testing.assert_allclose(output["first_values"], runtime_outputs(source, x=x)[0].ravel())
    assert tops(ask(b"", **{"as": "sample"}))
    assert service.status()["requests"]["answered"] == before + 7


def test_a_table_may_keep_its_label_and_other_columns(served):
    ask, names, green = served[2], ",".join("abcdefghijkl"), "0,0,0,0,1,1,1,1,0,0,0,0"
    for label in ("green", "", "?"):
        assert tops(ask(f"{names},kind\n{green},{label}\n", filename="t.csv")) == ["green"]
    table = f"kind,row,day,{names}\ngreen,7,3,{green}\n"
    assert "`label_column`" in ask(table, filename="t.csv").json()["error"]
    said = ask(table, filename="t.csv", label_column="kind").json()["error"]
    assert "14 columns of features ('row', 'day', 'a'" in said
    assert "takes 12. Remove the others, or ignore them (`ignore_columns`)" in said
    answer = ask(table, filename="t.csv", label_column="kind", ignore_columns=["row", "day"])
    assert (tops(answer), answer.json()["accuracy"]) == (["green"], 1)


@pytest.mark.parametrize(
    ("body", "query", "status", "said"),
    [
        (lambda: b"1," * 10**6, {}, 413, "may have 1 MB"),
        (lambda: zipped({"x.npy": saved(np.zeros((10**5, 3, 2, 2)))}), {}, 413, "As tensors"),
        (lambda: saved(np.zeros((9, 3, 2, 2)))[:200], {}, 400, "cannot be read"),
        (lambda: saved(np.zeros((10**12, 0))), {}, 400, "takes the shape"),
        (lambda: saved(np.array([{}])), {}, 400, "Python objects"),
        (lambda: zipped({"x.npy": saved(noise(2))})[:-30], {}, 400, "truncated or corrupt"),
        (lambda: b"1,2", {"delimiter": "dot"}, 400, "`delimiter`"),
        (lambda: picture("red")[:50], {"filename": "cut.png"}, 400, "'cut.png' cannot be read"),
        (lambda: b"", {}, 400, "empty"),
        (lambda: b"Hello", {"as": "text"}, 400, "takes no text"),
        (lambda: b"", {"as": "sample", "top": "0"}, 400, "`top`"),
    ],
)
def test_a_mistake_is_named(served, body, query, status, said):
    answer = served[2](body(), **query)
    assert (answer.status_code, said in answer.json()["error"]) == (status, True), answer.text


@pytest.mark.parametrize(("kind", "texts"), [("text", ["é b\nc"]), ("file", ["é b", "c"])])
def test_a_text_is_one_sample_and_a_file_has_one_on_each_line(kind, texts, tmp_path):
    ports = [{"id": "t", "name": "t", "shape": [None], "dtype": "string"}]
    trying = Trying(tmp_path, {"inputs": ports, "outputs": ports}, 100)
    said = trying.answer(lambda fed, _: fed, {"as": kind}, "é b\nc".encode())
    assert said["samples"] == said["outputs"][0]["first_values"] == texts
