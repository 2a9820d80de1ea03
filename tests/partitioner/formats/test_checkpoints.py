"""Checkpoints of transformers. The oracle is transformers itself, from text and pictures on."""

import functools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import onnxruntime
import pytest
from PIL import Image

import partitioner
from partitioner.execution import conversion
from partitioner.execution.model import read, unpacked
from partitioner.formats.base import Source
from partitioner.formats.detect import locate
from partitioner.progress import Progress
from tests import checkpoints
from tests.checkpoints import SENTENCES, load_from_hub, text_classifier, write_json
from tests.partitioner.formats.test_detect import zipped
from tests.partitioner.formats.test_onnx import TIED, written
from tests.support.models import refusal

close = functools.partial(np.testing.assert_allclose, rtol=0, atol=2e-5)


@pytest.fixture
def transformers():
    import torch
    import transformers

    with torch.no_grad():
        yield transformers


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint(text_classifier), tmp_path / "copy")


def change(path, **values):
    write_json(path, json.loads(path.read_text()) | values)


def in_two(model, out):
    """Cut after the operation in the middle."""
    nodes = model.graph.operations
    plan = partitioner.Plan.from_cuts(model, [nodes[len(nodes) // 2].id])
    manifest = partitioner.split(model, plan, out)
    assert (len(manifest["stages"]), manifest["verification"]["passed"]) == (2, True)
    return out


def tokens(transformers, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    return tokenizer(SENTENCES, padding=True, return_tensors="pt")


def answers(bundle, **asked):
    partitioner.predict(bundle, out=bundle.with_suffix(".npz"), **asked)
    return np.load(bundle.with_suffix(".npz"))


def test_a_classifier_answers_sentences_as_transformers_does(
    converted, checkpoint, transformers, tmp_path
):
    model, folder = converted(text_classifier), checkpoint(text_classifier)
    original = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    found = answers(in_two(model, tmp_path / "out"), text=SENTENCES)
    close(found["logits"], original(**tokens(transformers, folder)).logits)
    graph = model.graph
    assert graph.processing["classes"] == checkpoints.CLASSES
    assert graph.processing["tokenizer"]["max_length"] == 40
    names = ["input_ids", "attention_mask", "token_type_ids"]
    assert graph.dimensions == dict.fromkeys(names, ("batch", "sequence"))
    assert "bert.encoder.layer.0.attention.self.query" in {node.id for node in graph.nodes}


def test_a_conversion_stands_alone_and_tells_nothing_of_this_machine(converted, tmp_path):
    model = converted(text_classifier)
    assert model.source.found.converted
    folder = shutil.copytree(model.source.found.folders[-1], tmp_path / "kept")
    again = partitioner.load(folder)
    assert not again.source.found.converted
    assert (again.graph.notes, again.tokenizer) == (model.graph.notes, model.tokenizer)
    assert "BertForSequenceClassification" in again.graph.notes[-1]
    assert (folder / "model.onnx.data").stat().st_size > (folder / "config.json").stat().st_size
    for path in folder.iterdir():
        assert b"site-packages" not in path.read_bytes()
        assert str(tmp_path.parent).encode() not in path.read_bytes()


def test_equal_content_is_converted_once_wherever_it_lies(
    converted, checkpoint, copy, mock_hub, tmp_path, monkeypatch
):
    kept = converted(text_classifier).source.found.path
    monkeypatch.setattr(conversion, "call", None)
    commit = mock_hub.add("a/b", copy)
    # As a clone has them, and as training leaves them.
    for name in ("pytorch_model.bin", "training_args.bin"):
        (copy / name).write_bytes(zipped({"archive/data.pkl": b""}))
    with h5py.File(copy / "tf_model.h5", "w") as file:
        file.attrs.update(layer_names=["bert"], backend="tensorflow", keras_version="2.4.0")
        file["bert/kernel"] = [1.0]
    shutil.copytree(checkpoint(text_classifier), copy / "checkpoint-500")
    (copy / "config.json").rename(copy / "Config.JSON")
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "copy")
    for place in ("hf:a/b", tmp_path / "hf/hub/models--a--b/snapshots" / commit):
        model = partitioner.load(place)
        assert (model.source.found.path, model.graph.name) == (kept, "b")
    assert unpacked(Source(Path(archive), "packed"), Progress()).found.path == kept


def test_two_callers_take_turns_and_a_damaged_conversion_is_made_again(
    converted, copy, tmp_path, monkeypatch
):
    made, calls = converted(text_classifier).source.found.folders[-1], []
    waiting = threading.Event()

    class Waiter(Progress):
        def update(self, _, message):
            if "Waiting" in message:
                waiting.set()

    def convert(progress, label, task, **limits):
        assert waiting.wait(60)
        calls.append(shutil.copytree(made, task._args[-1], dirs_exist_ok=True))

    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(conversion, "call", convert)

    def kept(progress):
        with conversion.kept(copy, "m", progress) as folder:
            assert partitioner.cache_use()["bytes"] > 0
            return folder

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(kept, [Waiter(), Waiter()])
    assert (first, len(calls)) == (second, 1)
    (first / "model.onnx.data").write_bytes(b"")
    kept(Progress())
    change(copy / "config.json", id2label={"0": "a", "1": "b", "2": "c"})
    with conversion.kept(copy, "m", Progress()) as in_use:
        partitioner.clear_cache()
        assert (first.exists(), in_use.exists(), len(calls)) == (False, True, 3)
    assert partitioner.clear_cache()["bytes"] == 0


@pytest.mark.usefixtures("here")
def test_a_sentence_encoder_pools_and_is_kept_where_the_caller_says(
    checkpoint, transformers, tmp_path
):
    folder = checkpoint(checkpoints.sentence_encoder)
    assert len(list(folder.glob("*.safetensors"))) > 1
    model = read(unpacked(Source(folder, "m"), Progress(), tmp_path), Progress())
    assert model.source.found.folders[-1].is_relative_to(tmp_path)
    assert model.graph.processing["tokenizer"]["max_length"] == 20
    assert any("bfloat16" in note for note in model.graph.notes)
    found = answers(in_two(model, tmp_path / "out"), text=SENTENCES)
    original = transformers.AutoModel.from_pretrained(folder, dtype="float32")
    given = tokens(transformers, folder)
    states = original(**given).last_hidden_state.numpy()
    means = [
        row[:length].mean(0)
        for row, length in zip(states, given.attention_mask.sum(1), strict=True)
    ]
    close(found["last_hidden_state"], states)
    close(found["sentence_embedding"], [mean / np.linalg.norm(mean) for mean in means])


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize("maker", [checkpoints.vision_transformer, checkpoints.resnet])
def test_pictures_are_answered_as_transformers_does(
    maker, converted, checkpoint, transformers, tmp_path
):
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 70, 3), "uint8"))
    picture.save(tmp_path / "a.png")
    found = answers(in_two(converted(maker), tmp_path / "out"), inputs=tmp_path / "a.png")
    pixels = AutoImageProcessor.from_pretrained(checkpoint(maker))(picture, return_tensors="pt")
    original = transformers.AutoModelForImageClassification.from_pretrained(checkpoint(maker))
    close(found["logits"], original(**pixels).logits)
    assert converted(maker).graph.processing["classes"] == checkpoints.CLASSES


@pytest.mark.slow
@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    "maker", [checkpoints.t5, pytest.param(checkpoints.whisper, marks=pytest.mark.wide)]
)
def test_an_encoder_and_a_decoder_are_cut_each_and_add_up_to_the_model(
    maker, converted, checkpoint, transformers, tmp_path
):
    import torch

    folder, encoder, is_text = checkpoint(maker), converted(maker), maker is checkpoints.t5
    decoder = partitioner.load(folder, signature="decoder")
    assert encoder.source.found.graphs == ("encoder", "decoder")
    assert any('`signature="decoder"`' in note for note in encoder.graph.notes)
    assert bool(encoder.tokenizer) == is_text
    text = tokens(transformers, folder)
    source = {key: text[key] for key in ("input_ids", "attention_mask")}
    source = source if is_text else {"input_features": torch.randn(3, 8, 20)}
    arrays = {key: tensor.numpy() for key, tensor in source.items()}
    (states,) = partitioner.run(in_two(encoder, tmp_path / "first"), arrays).values()
    start = torch.tensor([[1], [5], [6]])
    feeds = {"input_ids": start.numpy(), "encoder_hidden_states": states}
    feeds |= {"encoder_attention_mask": arrays["attention_mask"]} if is_text else {}
    found = partitioner.run(in_two(decoder, tmp_path / "second"), feeds)
    auto = "AutoModelForSeq2SeqLM" if is_text else "AutoModelForSpeechSeq2Seq"
    original = getattr(transformers, auto).from_pretrained(folder)
    close(found["logits"], original(**source, decoder_input_ids=start).logits)


def test_exports_under_optimums_names_are_one_model(tmp_path):
    (folder := tmp_path / "export").mkdir()
    for name in ("encoder_model", "decoder_model", "decoder_with_past_model"):
        shutil.copy(written(tmp_path, TIED), folder / f"{name}.onnx")
    (folder / "spiece.model").write_bytes(b"\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02")
    found = unpacked(Source(folder, "m", signature="decoder"), Progress()).found
    assert (found.graphs, found.path.name) == (("encoder", "decoder"), "decoder_model.onnx")
    assert "'encoder', 'decoder'" in refusal(lambda: partitioner.load(folder, signature="x")).detail
    shutil.copy(written(tmp_path, TIED), folder / "other.onnx")
    assert refusal(locate, Source(folder, "m")).code == "ambiguous_archive"


def test_a_folders_one_export_goes_before_its_weights(copy, tmp_path):
    shutil.copy(written(tmp_path, TIED), copy / "model.onnx")
    found = locate(Source(copy, "m"))
    assert (found.path.name, "'model.onnx'" in found.note) == ("model.onnx", True)


def test_tensorflows_copy_of_the_weights_is_no_export(copy):
    with h5py.File(copy / "tf_model.h5", "w") as file:
        file.attrs.update(layer_names=["bert"], backend="tensorflow", keras_version="2.4.0")
    assert locate(Source(copy, "m")).format == "checkpoint"


@pytest.mark.parametrize(
    ("family", "changes", "is_followed"),
    [
        *((family, {}, True) for family in ("MobileViT", "EfficientNet", "Levit", "Bit", "DeiT")),
        ("EfficientNet", {"rescale_offset": True}, False),
    ],
)
def test_preprocessing_comes_along_only_where_it_is_transformers_own(
    family, changes, is_followed, transformers, tmp_path
):
    from partitioner.formats.checkpoints import processors

    getattr(transformers, f"{family}ImageProcessorPil")(**changes).save_pretrained(tmp_path / "in")
    size = processors.write_pictures(tmp_path / "in", tmp_path, notes := [])
    assert len(size) == 2
    assert ((tmp_path / "preprocessor_config.json").exists(), not notes) == (is_followed,) * 2


def test_an_older_tokenizer_comes_along_with_the_length_and_case_that_its_model_takes(tmp_path):
    from tokenizers import Tokenizer

    from partitioner.formats.checkpoints import layout, loading, processors

    marked = {"__type": "AddedToken", "content": "[CLS]"}
    cased = {"tokenizer_class": "BertTokenizer", "do_lower_case": False, "cls_token": marked}
    write_json(tmp_path / "tokenizer_config.json", cased)
    write_json(tmp_path / "sentence_bert_config.json", {"do_lower_case": True})
    (tmp_path / "vocab.txt").write_text("\n".join(checkpoints.WORDS))
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": 11}
    model = checkpoints.seeded("RobertaModel", **sizes, max_position_embeddings=34)
    settings = {path.name: path for path in tmp_path.iterdir() if layout.is_setting(path.name)}
    processors.write_tokenizer(loading.staged(settings, "m"), model, tmp_path)
    tokens = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("GOOD " * 50).tokens
    assert tokens == ["[CLS]", *["good"] * 30, "[SEP]"]


@pytest.mark.slow
@pytest.mark.usefixtures("here")
def test_a_model_that_attends_otherwise_to_long_texts_is_not_accepted(tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    sizes |= {"intermediate_size": 8, "vocab_size": 70, "initializer_range": 0.3, "block_size": 4}
    model = checkpoints.seeded("BigBirdModel", **sizes, max_position_embeddings=98)
    model.save_pretrained(tmp_path / "bird")
    error = refusal(unpacked, Source(tmp_path / "bird", "m"), Progress(), tmp_path)
    assert "does not answer as transformers does" in error.detail


def _without_head(folder):
    from safetensors.numpy import load_file, save_file

    weights = load_file(folder / "model.safetensors")
    del weights["classifier.weight"]
    save_file(weights, folder / "model.safetensors")


def _pickled(folder):
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(zipped({"archive/data.pkl": b""}))


def _indexed_pickle(folder):
    (folder / "model.safetensors").rename(folder / "a.safetensors")
    (folder / "b.bin").write_bytes(b"\x80\x02")
    write_json(folder / "model.safetensors.index.json", {"weight_map": {"w": "b.bin"}})


def _weights(content):
    return lambda folder: (path := folder / "model.safetensors").write_bytes(
        content(path.read_bytes())
    )


def _config(**values):
    return lambda folder: change(folder / "config.json", **values)


@pytest.mark.usefixtures("here")
@pytest.mark.parametrize(
    ("spoil", "code", "words"),
    [
        (_without_head, "weights_needed", "'classifier.weight'"),
        (_config(intermediate_size=32), "weights_needed", "other shapes"),
        (_config(architectures=["pipeline"]), "unsupported_file", "lacks"),
        (_config(model_type="novel"), "unsupported_file", "lacks"),
        (
            _config(architectures=["Own"], auto_map={"AutoModel": "a.Own"}),
            "custom_code",
            "own code",
        ),
        (_weights(lambda content: content[:-9]), "corrupt_file", "truncated"),
        (_weights(lambda _: b"version https://git-lfs"), "unsupported_file", "git lfs pull"),
        (lambda folder: (folder / "config.json").write_text('{"a'), "corrupt_file", "config.json"),
        (lambda folder: (folder / "config.json").unlink(), "unsupported_file", "config.json"),
        (lambda folder: (folder / "modules.json").write_text(""), "corrupt_file", "modules.json"),
        (_pickled, "unsafe_file", "only as pickles"),
        (_indexed_pickle, "unsafe_file", "only as pickles"),
    ],
)
def test_what_cannot_be_converted_says_why_and_leaves_nothing(spoil, code, words, copy, tmp_path):
    spoil(copy)
    (within := tmp_path / "within").mkdir()
    error = refusal(unpacked, Source(copy, "m"), Progress(), within)
    assert (error.code, list(within.iterdir())) == (code, [])
    assert words in error.detail


@pytest.mark.usefixtures("here")
def test_files_saved_on_windows_work_and_the_code_that_they_name_is_not_run(
    converted, copy, tmp_path
):
    (copy / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {"AutoConfig": "own.A", "AutoModel": "own.B", "AutoTokenizer": ["own.C", None]}
    change(copy / "tokenizer_config.json", auto_map=own)
    change(copy / "config.json", auto_map=own, transformers_weights="other.bin")
    for name, encoding in (("config.json", "utf-16"), ("vocab.txt", "utf-8-sig")):
        (copy / name).write_text((copy / name).read_text(), encoding, newline="\r\n")
    # As a reranker has it, which must keep its head.
    write_json(copy / "modules.json", [{"type": "sentence_transformers.models.Transformer"}])
    (copy / "model.safetensors").rename(copy / "model (1).safetensors")
    model, usual = partitioner.load(copy), converted(text_classifier)
    assert not (tmp_path / "ran").exists()
    assert (model.tokenizer, model.graph.processing) == (usual.tokenizer, usual.graph.processing)
    feeds = {port.name: np.ones((1, 4), "int64") for port in model.graph.inputs}
    paths = (each.source.found.path for each in (model, usual))
    close(*(onnxruntime.InferenceSession(path).run(None, feeds) for path in paths))


@pytest.mark.usefixtures("here")
def test_an_export_that_loses_the_mask_is_not_accepted(copy, tmp_path, monkeypatch):
    from dataclasses import replace

    from partitioner.formats.pytorch import exporting

    def careless(job, path, export=exporting.export):
        def call(inputs):
            return job.call({**inputs, "attention_mask": inputs["attention_mask"] * 0 + 1})

        export(replace(job, call=call), path)

    monkeypatch.setattr(exporting, "export", careless)
    error = refusal(unpacked, Source(copy, "m"), Progress(), tmp_path)
    assert error.code == "conversion_failed"
    assert "'logits' differs by" in error.detail


@pytest.mark.slow
def test_a_real_encoder_from_the_hub_answers_as_transformers_does(
    transformers, tmp_path, monkeypatch
):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    model = load_from_hub(name)
    assert model.graph.processing["tokenizer"] == {"vocabulary": 30522, "max_length": 256}
    found = answers(in_two(model, tmp_path / "out"), text=SENTENCES)
    original = transformers.AutoModel.from_pretrained(model.source.path)
    states = original(**tokens(transformers, model.source.path)).last_hidden_state
    close(found["last_hidden_state"], states)
    close(np.linalg.norm(found["sentence_embedding"], axis=1), 1)
