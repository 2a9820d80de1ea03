"""The files beside a language model say how it generates, however they spell it."""

import json

import pytest

import partitioner
from partitioner.formats.generation_files import MOST_TEMPLATE_CHARACTERS, NAMES
from tests.decoders import STOP, TEMPLATE, write_decoder
from tests.partitioner.formats.test_sidecars import read
from tests.support.text import text_model

USUAL = {
    "context": 1024,
    "stop_tokens": [STOP],
    "chat_template": TEMPLATE,
    "special_tokens": {"eos_token": "</s>"},
}
TOKENS, JINJA = "tokenizer_config.json", "chat_template.jinja"
NAMED = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]


def settings_with(tmp_path, files):
    folder = write_decoder(tmp_path / "model", layers=1)
    for name, content in files.items():
        is_raw = isinstance(content, bytes)
        (folder / name).write_bytes(content if is_raw else json.dumps(content).encode())
    processing, notes = read(folder)
    return processing["generation"], notes


@pytest.mark.parametrize(
    ("files", "changed"),
    [
        ({"generation_config.json": {"eos_token_id": [3, 4, 3]}}, {"stop_tokens": [3, 4]}),
        ({"generation_config.json": {"eos_token_id": None, "max_length": 20}}, {}),
        # The tokenizer's end of a text stands in.
        ({"config.json": {"n_positions": 512, "n_ctx": 99}}, {"context": 512}),
        (
            {"config.json": {"text_config": {"max_position_embeddings": 64, "eos_token_id": 0}}},
            {"context": 64, "stop_tokens": [0]},
        ),
        (
            {"genai_config.json": {"model": {"context_length": 128, "eos_token_id": [7]}}},
            {"context": 128, "stop_tokens": [7]},
        ),
        ({JINJA: "\ufeffé\r\n{{ x }}".encode()}, {"chat_template": "é\n{{ x }}"}),
        (
            {
                TOKENS: {"chat_template": NAMED, "add_bos_token": True, "bos_token": ""},
                "special_tokens_map.json": {"bos_token": {"content": "<s>"}, "pad_token": None},
            },
            {"chat_template": "plain", "special_tokens": {"bos_token": "<s>"}},
        ),
        ({"processing.json": {"version": 1, "generation": {"context": 50}}}, {"context": 50}),
    ],
)
def test_settings_are_found_wherever_they_stand(files, changed, tmp_path):
    settings, notes = settings_with(tmp_path, files)
    assert settings == USUAL | changed
    assert "not used" not in notes


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        (JINJA, b"x" * (MOST_TEMPLATE_CHARACTERS + 1), "200,001 characters, over the limit"),
        (JINJA, "é".encode("utf-16"), "Save it as UTF-8"),
        ("chat_template.json", {"chat_template": "a\0b"}, "characters that are not text"),
        ("chat_template.json", {"chat_template": NAMED[:1]}, "named 'default'"),
        ("special_tokens_map.json", {"bos_token": "\ud800"}, "characters that are not text"),
        ("generation_config.json", {"eos_token_id": "</s>"}, "valid integer"),
        ("genai_config.json", [], "holds no settings"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_cannot_hold_leaves_the_others_in_use(name, content, words, tmp_path):
    settings, notes = settings_with(tmp_path, {name: content})
    assert settings == USUAL
    assert f"{name} is not used" in notes
    assert words in notes


def test_a_model_that_cannot_generate_has_no_settings(tmp_path):
    (text_model(tmp_path / "model") / JINJA).write_text(TEMPLATE)
    assert "generation" not in read(tmp_path / "model")[0]


def test_an_export_is_downloaded_with_all_of_them(tmp_path, mock_hub):
    folder = write_decoder(tmp_path / "model", layers=1)
    files = {name: json.dumps({name: 0}).encode() for name in NAMES}
    files |= {p.name: p.read_bytes() for p in folder.iterdir()}
    files["onnx/model.onnx"], files[JINJA] = files.pop("model.onnx"), b"own"
    mock_hub.add("a/b", files)
    settings = partitioner.load("hf:a/b").graph.processing["generation"]
    assert settings == USUAL | {"chat_template": "own"}
    assert set(mock_hub.downloads) == set(files)
