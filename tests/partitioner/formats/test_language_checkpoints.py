"""A decoder's checkpoint becomes stages that write what transformers writes."""

import functools
import json
import shutil

import onnx
import pytest

import partitioner
from partitioner.runtime.generation.generator import Generator
from tests.checkpoints import load_from_hub
from tests.language_checkpoints import CONTEXT, FAMILIES, export_with_caches, language_model

pytestmark = pytest.mark.usefixtures("here")

SHORT, FOREIGN = "The sea is", "Привет! 海はなぜ青いの。 Ça va? 🌊"
LONG = " ".join(f"On day {n} the ship made {n * 37 % 101} miles." for n in range(1, 30))
NEW_TOKENS = 12


@pytest.fixture
def made(tmp_path):
    def make(family, **changes):
        class_name, settings = FAMILIES[family]
        language_model(tmp_path / family, class_name, settings | changes)
        return tmp_path / family

    return make


def replies_of_transformers(folder, prompts):
    """For each prompt and whether it is raw: its tokens, and the greedy ones that follow."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    settings = {"dtype": torch.float32, "attn_implementation": "eager"}
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, **settings)
    chat = functools.partial(tokenizer.apply_chat_template, add_generation_prompt=True)
    replies = {}
    for text, raw in prompts:
        ids = (tokenizer(text) if raw else chat([{"role": "user", "content": text}]))["input_ids"]
        whole = model.generate(torch.tensor([ids]), max_new_tokens=NEW_TOKENS, do_sample=False)
        replies[text, raw] = ids, whole[0, len(ids) :].tolist()
    return replies


def split_after(model, blocks, out):
    stem = "transformer.h" if "transformer.wte" in model.graph.by_id else "model.layers"
    plan = partitioner.Plan.from_cuts(model, [f"{stem}.{block}" for block in blocks])
    manifest = partitioner.split(model, plan, out)
    assert (len(manifest["stages"]), manifest["verification"]["passed"]) == (len(blocks) + 1, True)
    return manifest


def assert_same_replies(model, expected, cuts, tmp_path):
    for blocks in cuts:
        split_after(model, blocks, out := tmp_path / f"{len(blocks) + 1}-stages")
        with Generator(out) as generator:
            for (text, raw), (prompt, tokens) in expected.items():
                assert generator.encode(text, raw) == prompt
                reply = generator.generate(text, raw=raw, max_tokens=NEW_TOKENS)
                assert reply.result()["tokens"] == tokens
        shutil.rmtree(out)


def operators(model):
    return [node.op for node in model.graph.operations]


@pytest.mark.parametrize("family", FAMILIES)
def test_stages_write_the_tokens_of_transformers(family, made, tmp_path):
    model = partitioner.load(folder := made(family))
    assert operators(model).count("GroupQueryAttention") == 4
    context = model.graph.processing["generation"]["context"]
    assert context == (CONTEXT // 2 if family == "phi3" else CONTEXT)
    assert ("context is 320 tokens, not 640" in " ".join(model.graph.notes)) == (family == "phi3")
    prompts = [(SHORT, True), (FOREIGN, False), (LONG[: context - 40], True)]
    expected = replies_of_transformers(folder, prompts)
    assert len({token for _, tokens in expected.values() for token in tokens}) > 8
    assert_same_replies(model, expected, ([1], [0, 1, 2]), tmp_path)


def test_a_block_is_cut_by_its_name_and_a_tied_table_is_stored_once(made, tmp_path):
    model = partitioner.load(made("gpt2", n_inner=40))
    manifest = split_after(model, [1], tmp_path / "out")
    written = set(manifest["stages"][0]["outputs"]) & set(manifest["stages"][1]["inputs"])
    stream = {"transformer.h.1.ln_2.residual", "transformer.h.1.mlp.down_proj.add"}
    assert written == {*stream, "lengths.last_position", "lengths.total"}
    assert {model.graph.tensors[key].shape for key in stream} == {(None, None, 32)}
    assert all(node.id.startswith(("transformer.", "lm_head")) for node in model.graph.operations)
    assert model.graph.dimensions["attention_mask"] == ("batch", "total_sequence")
    file = onnx.load(model.source.found.path)
    tables = [weight.name for weight in file.graph.initializer if 259 in weight.dims]
    assert (tables, len(file.functions)) == (["transformer.wte.weight"], 0)


def test_a_wide_window_is_compared_too_and_limits_the_context_if_it_is_lost(made, monkeypatch):
    from partitioner.formats.checkpoints.decoders import building

    def careless(*arguments, build=building.build):
        built = build(*arguments)
        for node in built.graph:
            node.attributes.pop(building.WINDOW, None)
        return built

    model = partitioner.load(made("mistral", sliding_window=500, num_hidden_layers=1))
    attributes = (a for n in onnx.load(model.source.found.path).graph.node for a in n.attribute)
    assert [each.i for each in attributes if each.name == building.WINDOW] == [500]
    assert model.graph.processing["generation"]["context"] == CONTEXT
    monkeypatch.setattr(building, "build", careless)
    model = partitioner.load(made("mistral", sliding_window=501, num_hidden_layers=1))
    assert model.graph.processing["generation"]["context"] == 501
    assert "sliding window could not be converted" in model.graph.notes[-1]


def test_heads_that_the_fused_attention_refuses_still_generate(made, tmp_path):
    model = partitioner.load(folder := made("qwen3", head_dim=12, num_hidden_layers=2))
    assert operators(model).count("Attention") == 2
    assert "not fused" in model.graph.notes[-1]
    expected = replies_of_transformers(folder, [(SHORT, True), (LONG[:400], False)])
    assert_same_replies(model, expected, [[0]], tmp_path)


@pytest.mark.slow
def test_a_wrong_build_gives_way_to_one_without_caches(tmp_path):
    """mobius' GPT-J answers otherwise than transformers' does."""
    sizes = {"n_embd": 32, "n_head": 1, "n_layer": 1, "n_positions": 40, "rotary_dim": 16}
    language_model(tmp_path / "gptj", "GPTJForCausalLM", {**sizes, "vocab_size": 259})
    model = partitioner.load(tmp_path / "gptj")
    assert model.graph.decoder is None
    assert "generation" not in model.graph.processing
    assert "cannot generate" in model.graph.notes[-1]
    assert "'logits' differs by" in model.graph.notes[-1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:# The axis name", "ignore::FutureWarning")
def test_a_plain_export_with_caches_writes_the_same(made, tmp_path):
    folder = made("llama", num_hidden_layers=2)
    export_with_caches(folder, folder / "model.onnx")
    model = partitioner.load(folder)
    assert "GroupQueryAttention" not in operators(model)
    expected = replies_of_transformers(folder, [(FOREIGN, False), (LONG[:400], True)])
    assert_same_replies(model, expected, [[0]], tmp_path)


def test_a_download_brings_the_template_and_the_stop_tokens(made, mock_hub):
    folder = made("qwen2", num_hidden_layers=1)
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 1]}))
    mock_hub.add("a/b", folder)
    assert partitioner.load("hf:a/b").graph.processing["generation"] == {
        "context": CONTEXT,
        "stop_tokens": [2, 1],
        "chat_template": (folder / "chat_template.jinja").read_text(),
        "special_tokens": {"bos_token": "<s>", "eos_token": "</s>"},
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "is_chat", "cuts"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", True, ([14], [7, 15, 23])),
        pytest.param("distilbert/distilgpt2", False, ([2], [0, 2, 4]), marks=pytest.mark.wide),
    ],
)
def test_real_models_write_the_tokens_of_transformers(name, is_chat, cuts, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("STAGECUT_CACHE_DIR", str(tmp_path / "cache"))
    model = load_from_hub(name)
    prompts = [(text, not is_chat) for text in (SHORT, FOREIGN, LONG)]
    assert_same_replies(model, replies_of_transformers(model.source.path, prompts), cuts, tmp_path)
    for folder in ("hub", "cache"):
        shutil.rmtree(tmp_path / folder)
