"""From messages to a prompt, and from tokens to text."""

import contextlib
import random

import psutil
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from partitioner.runtime.generation import template
from partitioner.runtime.generation.template import ChatTemplate
from partitioner.runtime.generation.text import TextStream
from tests.decoders import byte_tokenizer

MESSAGES = [{"role": "user", "content": "<b>{{ 6 * 7 }}</b> é"}]


def sentencepiece_tokenizer():
    """As Llama 2, Mistral and Gemma have it: spaces are marks, and rare characters are bytes."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁ab", "▁a"]
    model = models.BPE(
        {piece: n for n, piece in enumerate(pieces)}, [("▁", "a")], byte_fallback=True
    )
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def streamed(tokenizer, prompt, tokens, stops=()):
    stream = TextStream(tokenizer, prompt, stops)
    any(map(stream.add, tokens))
    stream.finish()
    return stream.pieces


@pytest.mark.parametrize("make", [byte_tokenizer, sentencepiece_tokenizer])
def test_pieces_are_whole_characters_that_continue_the_prompt(make):
    tokenizer, choices = make(), random.Random(0)
    for _ in range(200):
        prompt, reply = ("".join(choices.choices("ab  é語😀", k=6)) for _ in range(2))
        known = tokenizer.encode(f"b{prompt}").ids
        new = tokenizer.encode(f"b{prompt}b {reply}").ids[len(known) + 1 :]
        pieces = streamed(tokenizer, [*known, tokenizer.token_to_id("b")], new)
        assert "".join(pieces) == f" {reply}"
        assert len(pieces) >= len(reply.replace(" ", ""))


@pytest.mark.parametrize("make", [byte_tokenizer, sentencepiece_tokenizer])
def test_a_reply_may_begin_and_end_among_characters_of_several_tokens(make):
    tokenizer = make()
    tokens = tokenizer.encode("b語語語😀😀").ids
    assert streamed(tokenizer, tokens[:-8], tokens[-8:-1]) == ["😀"]


@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        (["END"], ["a", "ENb", "é"]),
        (["bé", "Nb"], ["a", "E"]),
        (["zz!"], [*"aENbéEND", "zz"]),
    ],
)
def test_what_may_become_a_stop_string_waits(stops, expected):
    tokenizer = byte_tokenizer()
    assert streamed(tokenizer, [], tokenizer.encode("aENbéENDzz").ids, stops) == expected


def rendered(source):
    with contextlib.closing(ChatTemplate(source, {"bos_token": "<s>"})) as chat:
        return chat.render(MESSAGES)


def test_a_template_renders_as_in_transformers():
    oracle = pytest.importorskip("transformers.utils.chat_template_utils")
    source = (
        "{{ bos_token }}\n{% for m in messages %}\n  {% if tools %}{% break %}{% endif %}\n"
        "{% generation %}{{ m | tojson }}{% endgeneration %}{{ m.content }}\n{% endfor %}\n"
        "{% if add_generation_prompt %}>{% endif %}{{ strftime_now('%%') }}\n"
    )
    options = {"chat_template": source, "add_generation_prompt": True, "bos_token": "<s>"}
    assert [rendered(source)] == oracle.render_jinja_template([MESSAGES], **options)[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('No system role') }}", "refuses these messages: No system role"),
        ("{{ messages.__class__.__mro__ }}", "SecurityError"),
        ("{{ messages.append(1) }}", "SecurityError"),
        ("{% for %}", "TemplateSyntaxError"),
        ("{{ messages[0].role * 10**9 }}", "MemoryError"),
        ("{{ messages[0].role * 2**21 }}", "gave 8,388,608 characters"),
    ],
)
def test_a_template_stays_within_its_sandbox_and_limits(source, message):
    with pytest.raises(ValueError, match=message):
        rendered(source)


def test_a_template_is_ready_before_the_first_prompt():
    """Its start would count as the model's time to the first token."""
    with contextlib.closing(ChatTemplate("", {})) as chat:
        loaded = psutil.Process(chat._process.pid).memory_maps()
    assert any("markupsafe" in part.path for part in loaded)


def test_an_endless_template_is_ended_and_can_be_used_again(monkeypatch):
    source = "{{ 9 ** (9 ** (9 * messages | length)) if messages else 'empty' }}"
    with contextlib.closing(ChatTemplate(source, {})) as chat:
        with monkeypatch.context() as patched:
            patched.setattr(template, "_MOST_SECONDS", 0.5)
            with pytest.raises(ValueError, match="did not end within"):
                chat.render(MESSAGES)
        assert chat.render([]) == "empty"
