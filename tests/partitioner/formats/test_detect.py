import gzip
import io
import json
import pickle
import random
import zipfile

import keras
import pytest
import tensorflow as tf

import partitioner
from partitioner import limits
from partitioner.formats.detect import kind_of
from tests.partitioner.formats.test_onnx import TIED, written
from tests.partitioner.formats.test_tfgraph import frozen
from tests.support.models import noise, open_here, refusal

KINDS = {"keras": "keras", "h5": "keras", "onnx": "onnx", "tflite": "tflite", "pb": "tfgraph"}


def zipped(entries, **options):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", **options) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    # Names start afresh, so that the bytes which get damaged do not depend on earlier tests.
    keras.backend.clear_session()
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.Dense(2)])
    for name in ("m.keras", "m.h5"):
        model.save(folder / name)
    model.save_weights(folder / "m.weights.h5")
    return {
        **{kind: (folder / f"m.{kind}").read_bytes() for kind in ("keras", "h5", "weights.h5")},
        "json": model.to_json().encode(),
        "onnx": written(folder, TIED).read_bytes(),
        "tflite": tf.lite.TFLiteConverter.from_keras_model(model).convert(),
        "pb": frozen(folder, noise(1, 4), lambda x: tf.tanh(x @ noise(4, 2)))[0].read_bytes(),
    }


def as_file(tmp_path, content):
    (tmp_path / "upload.dat").write_bytes(content)
    return tmp_path / "upload.dat"


@pytest.mark.parametrize(("kind", "format_name"), KINDS.items())
def test_formats_are_known_by_content_loose_or_zipped_as_people_do(
    files, kind, format_name, tmp_path
):
    entries = {
        f"My Model\\MODEL.{kind.upper()}": files[kind],
        "My Model\\README.txt": b"notes",
        f"__MACOSX/My Model/._MODEL.{kind}": b"\0\5\x16\7",
        ".DS_Store": b"\0\0\0\1Bud1",
    }
    for content in (files[kind], zipped(entries)):
        graph = open_here(as_file(tmp_path, content)).graph
        assert (graph.format, graph.blockers) == (format_name, ())


def test_an_architecture_finds_its_weights_in_the_same_zip(files, tmp_path):
    content = zipped(
        {"a/model.json": files["json"], "a/w.h5": files["weights.h5"], "a/x.json": '{"a": 1}'}
    )
    assert open_here(as_file(tmp_path, content)).graph.blockers == ()


def test_a_keras_file_that_was_unpacked_and_zipped_again(files, tmp_path):
    with zipfile.ZipFile(io.BytesIO(files["keras"])) as archive:
        entries = {f"Model/{name.upper()}": archive.read(name) for name in archive.namelist()}
    assert open_here(as_file(tmp_path, zipped(entries))).graph.blockers == ()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"\n\n\n<!DOCTYPE html>\n<html lang='en'>", "web page"),
        (zipped({"archive/data.pkl": pickle.dumps({}), "archive/version": "3"}), "PyTorch"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "PyTorch"),
        (pickle.dumps({"weights": []}), "pickle"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (b'{"accuracy": 0.9}', "not a Keras architecture"),
        (zipped({"notes.txt": "a", "more.txt": "b"}), "no model in it"),
        (zipped({"../model.h5": "a"}), "outside the archive"),
        (b"just some words", "not a model file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(content, named, tmp_path):
    assert named in refusal(open_here, as_file(tmp_path, content)).detail


@pytest.mark.parametrize("kind", [*KINDS, "json"])
def test_a_truncated_file_is_called_truncated(files, kind, tmp_path):
    path = as_file(tmp_path, files[kind][: len(files[kind]) * 2 // 3])
    assert "truncated" in refusal(partitioner.load, path).detail


def test_several_models_in_one_zip_are_listed(files, tmp_path):
    content = zipped({"a.onnx": files["onnx"], "b.tflite": files["tflite"]})
    assert "'a.onnx', 'b.tflite'" in refusal(open_here, as_file(tmp_path, content)).detail


def test_limits_refuse_before_the_work_is_done(files, tmp_path, monkeypatch):
    def refused(content):
        error = refusal(open_here, as_file(tmp_path, content))
        assert error.code == "limit_exceeded"
        return error.detail

    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(limits.most_model_bytes() + 1)
    assert refusal(partitioner.load, tmp_path / "huge").code == "limit_exceeded"
    config = json.loads(files["json"])
    layers = [
        {"class_name": "ReLU", "config": {"name": f"r{n}"}} for n in range(limits.MAX_NODES + 1)
    ]
    assert "nodes" in refused(json.dumps({**config, "config": {"layers": layers}}).encode())
    for _ in range(limits.MAX_NESTING + 1):
        config = {"class_name": "Sequential", "config": {"layers": [config]}}
    assert "models" in refused(json.dumps(config).encode())
    assert "levels" in refused(b'{"a":' + b"[" * 10**6)
    nested = files["onnx"]
    for _ in range(4):
        nested = zipped({"inner.zip": nested})
    assert "archives" in refused(nested)
    monkeypatch.setattr(limits, "EXPANSION_GRACE_BYTES", 10**6)
    assert "expand" in refused(zipped({"zeros": bytes(10**7)}, compression=zipfile.ZIP_DEFLATED))


@pytest.mark.parametrize(
    "rounds",
    [6, pytest.param(20, marks=pytest.mark.slow), pytest.param(60, marks=pytest.mark.wide)],
)
@pytest.mark.parametrize("kind", [*KINDS, "json"])
def test_damaged_files_give_a_graph_or_a_message(files, kind, rounds, tmp_path):
    rng, outcomes = random.Random(f"{kind}{rounds}"), []
    for _ in range(rounds):
        content = bytearray(files[kind])
        for _ in range(rng.choice([1, 4, 30])):
            content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            outcomes.append(partitioner.load(as_file(tmp_path, content)).graph.format)
        except partitioner.StagecutError as error:
            outcomes.append(error.code)
    expected = {
        "corrupt_file",
        "unsupported_file",
        "weights_mismatch",
        "limit_exceeded",
        "unsafe_file",
    }
    others = {
        "cyclic_graph",
        "empty_model",
        "architecture_needed",
        "shape_needed",
        "unsupported_input",
    }
    assert set(outcomes) <= {*KINDS.values(), *expected, *others}


@pytest.mark.parametrize("name", ["TFL3", "n" * 34])
def test_a_first_node_cannot_spell_another_formats_signature(tmp_path, name):
    for padding in range(1, 140):
        graph_def = tf.compat.v1.GraphDef()
        graph_def.node.add(name=name, op="Placeholder", device="d" * padding)
        (tmp_path / "model").write_bytes(graph_def.SerializeToString())
        assert kind_of(tmp_path / "model") == "graph_def"
