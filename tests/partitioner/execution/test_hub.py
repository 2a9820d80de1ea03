"""Fetching, from a Hub on loopback. Its models are ONNX files, so nothing here converts."""

import json
import re

import onnx
import pytest

import partitioner
from partitioner.execution import hub
from partitioner.execution.processes.children import call
from partitioner.execution.processes.launcher import child_environment
from partitioner.execution.processes.task import Task
from partitioner.formats import hub_names
from partitioner.formats.hub import choosing
from partitioner.formats.hub_names import HubName, parse
from partitioner.progress import Progress
from tests.checkpoints import MockHub
from tests.support import tasks
from tests.support.commands import invoke
from tests.support.models import refusal
from tests.support.text import text_model

BERT = {"model_type": "bert", "architectures": ["BertModel"]}
OWN_CODE = {"model_type": "bert", "architectures": ["Mine"], "auto_map": {"AutoModel": "a.Mine"}}
CHECKPOINT = ["config.json", "model.safetensors"]
PAIR = ["onnx/encoder_model.onnx", "onnx/decoder_model.onnx"]
SHARDS = ["a-1-of-2.safetensors", "a-2-of-2.safetensors"]


class Watcher(Progress):
    def __init__(self, stop=lambda: False):
        super().__init__()
        self.messages, self._stop = [], stop

    def emit(self, kind, data):
        self.messages.append(data.get("message", ""))

    def check(self):
        if self._stop():
            raise KeyboardInterrupt


@pytest.fixture
def files(tmp_path):
    folder = text_model(tmp_path / "source")
    (model,) = folder.glob("*.onnx")
    small = {name: (folder / name).read_bytes() for name in ("config.json", "tokenizer.json")}
    return {**small, "onnx/model.onnx": model.read_bytes()}


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def fetch(text, within=None, progress=None):
    return hub.fetch(parse(text), progress or Progress(), within)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (" hf:a/b.c \n", "a/b.c"),
        ("a/b@refs/pr/1:onnx/my model.onnx", "a/b@refs/pr/1:onnx/my model.onnx"),
        ("https://huggingface.co/a/b/?library=transformers#use", "a/b"),
        ("huggingface.co/a/b/tree/v1/onnx", "a/b@v1"),
        ("hf:https://hf.co/a/b/resolve/refs%2Fpr%2F1/x.onnx?download=true", "a/b@refs/pr/1:x.onnx"),
    ],
)
def test_names_as_people_paste_them(text, name):
    assert str(parse(text)) == name


@pytest.mark.parametrize(
    "text",
    [
        *("", "hf:", "gpt2", "a/b/c", "a/b@", "a b/c", "../b", "a/b:../x", "a/b:/x", "a/b@x/../y"),
        *("https://huggingface.co/datasets/a/b", "huggingface.co/gpt2", "a/b:x\ny", "ä/b"),
    ],
)
def test_what_is_no_name_is_refused(text):
    assert refusal(parse, text).code == "invalid_parameter"


def choose(files, file=None, config=BERT):
    index = {"weight_map": dict(enumerate(SHARDS))}
    read = {"config.json": config, "model.safetensors.index.json": index}.__getitem__
    return choosing.choose(HubName("a/b", file=file), files, read)


@pytest.mark.parametrize(
    ("wanted", "unwanted", "options"),
    [
        (
            ["vocab.txt", "1_Pooling/config.json", *CHECKPOINT],
            ["onnx/model.onnx", "pytorch_model.bin", "tf_model.h5", "modeling.py", "README.md"],
            {},
        ),
        (["config.json", "model.safetensors.index.json", *SHARDS], ["all.safetensors"], {}),
        (["config.json", "x/q.onnx_data", "x/q.onnx"], CHECKPOINT[1:], {"file": "x/q.onnx"}),
        (["onnx/tokenizer.json", "onnx/model.onnx"], ["onnx/model_q4.onnx", "x/config.json"], {}),
        (PAIR, ["onnx/decoder_model_merged.onnx", "onnx/encoder_model_q4.onnx"], {}),
        (["config.json", "model.onnx"], CHECKPOINT[1:], {"config": OWN_CODE}),
        (["net.tflite"], ["pytorch_model.bin"], {}),
    ],
)
def test_only_the_files_of_one_model_are_chosen(wanted, unwanted, options):
    chosen = choose(sorted(wanted + unwanted), **options).files
    assert sorted(chosen) == sorted(wanted)
    assert chosen[-1] == wanted[-1]


@pytest.mark.parametrize(
    ("files", "options", "code", "words"),
    [
        (["config.json", "pytorch_model.bin"], {}, "unsafe_file", "only as pickles"),
        ([*CHECKPOINT, "a.pt"], {"file": "a.pt"}, "unsafe_file", "only as pickles"),
        (CHECKPOINT, {"config": OWN_CODE}, "custom_code", "its own code"),
        (CHECKPOINT, {"config": {"architecture": 1, "pretrained_cfg": 1}}, None, "timm"),
        (CHECKPOINT, {"config": {**BERT, "quantization_config": {"bits": 4}}}, None, "quantised"),
        (["unet/model.safetensors"], {}, None, "not a model of transformers"),
        (["README.md", "a.gguf"], {}, None, "neither an ONNX file nor safetensors"),
        (["x.onnx", "y.onnx"], {}, "ambiguous_archive", "one of them, as in hf:a/b:x.onnx"),
        (["onnx/model.onnx"], {"file": "model.onnx"}, "hub_not_found", "mean 'onnx/model.onnx'"),
        (["config.json", "model.safetensors.index.json", SHARDS[0]], {}, "weights_needed", "2-of"),
    ],
)
def test_a_repository_without_a_usable_model_says_why(files, options, code, words):
    error = refusal(lambda: choose(files, **options))
    assert error.code == (code or "unsupported_file")
    assert words in error.detail


def test_without_the_extra_an_export_is_taken_or_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("partitioner.formats.checkpoints._PACKAGES", ["no_such_package"])
    assert choose([*CHECKPOINT, "model.onnx"]).files == ["config.json", "model.onnx"]
    assert re.search(r"make run WITH=hub.*pip install.*\[hub\]", refusal(choose, CHECKPOINT).detail)


def test_inspect_says_once_where_a_model_is_from(mock_hub, files):
    note = f"From the Hub, as hf:a/b@{mock_hub.add('a/b', files)}"
    shown = invoke("inspect", "hf:a/b")
    assert (shown.stdout + shown.stderr).count(note) == 1


def test_a_model_is_loaded_by_name_and_then_needs_no_network(mock_hub, files, monkeypatch):
    commit = mock_hub.add("a/b", {**files, "onnx/model_q4.onnx": b"other", "README.md": b"Hello"})
    progress = Watcher()
    model = partitioner.load("hf:a/b", inputs=["good film"], progress=progress)
    assert f"From the Hub, as hf:a/b@{commit}" in model.graph.notes
    assert model.graph.processing["classes"] == ["negative", "<b>positive</b>"]
    assert sorted(mock_hub.downloads) == sorted(files)
    assert any(re.fullmatch(r"Downloading a/b: (.+) of \1", text) for text in progress.messages)

    mock_hub.__exit__()
    cached = fetch("a/b")
    assert (cached.name.revision, names_in(cached.folder)) == (commit, sorted(files))
    assert "cannot be reached" in cached.notes[-1]
    error = refusal(fetch, "a/b:onnx/model_q4.onnx")
    assert error.code == "hub_unreachable"
    assert "Connection refused" in error.detail
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in refusal(fetch, "a/other").detail


def test_a_pinned_revision_outlives_its_branch(mock_hub, files, tmp_path):
    first = mock_hub.add("a/b", files)
    second = mock_hub.add("a/b", {**files, "config.json": b"{}"})
    for name, commit, config in (
        ("a/b", second, b"{}"),
        (f"a/b@{first}", first, files["config.json"]),
    ):
        fetched = fetch(name, within=tmp_path)
        assert fetched.name == HubName("a/b", commit)
        assert names_in(fetched.folder) == sorted(files)
        assert fetched.folder.parent == tmp_path
        assert not any(path.is_symlink() for path in fetched.folder.rglob("*"))
        assert (fetched.folder / "config.json").read_bytes() == config
    assert not list((tmp_path / "hf").rglob("blobs"))


def test_what_is_missing_or_too_large_is_refused_before_any_weights(mock_hub, files, monkeypatch):
    mock_hub.add("a/b", files, sizes={"onnx/model.onnx": 2**50})
    assert "has no model 'a/c'" in refusal(fetch, "a/c").detail
    assert "has no revision 'v9'" in refusal(fetch, "a/b@v9").detail
    assert refusal(fetch, "a/b").code == "limit_exceeded"
    monkeypatch.setenv("STAGECUT_MAX_MODEL_GIB", str(2**21))
    assert refusal(fetch, "a/b").code == "disk_full"
    assert mock_hub.downloads == []


def test_the_token_opens_a_gated_model_and_goes_nowhere_else(mock_hub, files, monkeypatch):
    mock_hub.add("a/b", files, gated=True)
    error = refusal(fetch, "a/b")
    assert (error.code, "HF_TOKEN" in error.detail) == ("hub_gated", True)
    monkeypatch.setenv("HF_TOKEN", f"{MockHub.TOKEN}\N{HORIZONTAL ELLIPSIS}")  # pasted badly
    assert MockHub.TOKEN not in json.dumps(refusal(fetch, "a/b").to_dict())
    monkeypatch.setenv("HF_TOKEN", MockHub.TOKEN)
    assert names_in(fetch("a/b").folder) == sorted(files)
    of_next_child = call(Progress(), "Looking", Task(tasks.environment))
    assert MockHub.TOKEN not in json.dumps([child_environment(), of_next_child])


@pytest.mark.parametrize("is_cached", [True, False])
def test_a_cancelled_download_leaves_no_part_behind(is_cached, mock_hub, files, tmp_path):
    mock_hub.add("a/b", files)
    mock_hub.flowing.clear()
    with pytest.raises(KeyboardInterrupt):
        fetch("a/b", None if is_cached else tmp_path, Watcher(mock_hub.stalled.is_set))
    assert not [*tmp_path.rglob("*.incomplete"), *tmp_path.glob("hub-*")]


def test_an_operator_switches_the_hub_off(mock_hub, monkeypatch):
    monkeypatch.setenv(hub_names.SETTING, "0")
    assert refusal(partitioner.load, "hf:a/b").code == "hub_disabled"
    assert mock_hub.requests == []


def test_a_name_without_its_prefix_gets_a_hint():
    assert "write hf:microsoft/resnet-50" in refusal(partitioner.load, "microsoft/resnet-50").detail


def test_external_weights_work_behind_the_links_of_the_cache(mock_hub, tmp_path):
    folder = text_model(tmp_path / "source")
    (path,) = folder.glob("*.onnx")
    model = onnx.load(path)
    table = next(tensor for tensor in model.graph.initializer if tensor.name == "table")
    onnx.external_data_helper.set_external_data(table, f"{path.name}_data")
    onnx.save(model, path)
    mock_hub.add("a/b", folder)
    partitioner.split("hf:a/b", None, tmp_path / "out")
    assert f"{path.name}_data" in mock_hub.downloads
    (best,) = partitioner.predict(tmp_path / "out", text=["bad films"], top=1)["predictions"]
    assert best[0]["label"] == "negative"
