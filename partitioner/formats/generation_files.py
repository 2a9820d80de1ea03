"""What the files beside a language model say about how it generates. No template is run here."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from partitioner.graph.processing import GenerationSettings

_Config = Mapping[str, Any]
GENERATION_NAME, TEMPLATE_NAME = "generation_config.json", "chat_template.jinja"
TOKENS_NAME = "tokenizer_config.json"
# The longest known ones have about 20,000.
MOST_TEMPLATE_CHARACTERS = 200_000
_CONTEXTS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length"),
    *("seq_length", "n_ctx"),
)


def context_of(config: _Config) -> int | None:
    """XLNet states -1 for no limit."""
    stated = (config.get(key) for key in _CONTEXTS)
    return next((size for size in stated if size is not None and size != -1), None)


def _of_model(config: _Config) -> GenerationSettings:
    """A model that also sees or hears keeps its language model's settings within."""
    text = config.get("text_config") or {}
    settings = _stops(text) | _stops(config)
    if context := context_of(text) or context_of(config):
        settings["context"] = context
    return settings


def _of_genai(config: _Config) -> GenerationSettings:
    settings = _stops(model := config.get("model", {}))
    if context := model.get("context_length"):
        settings["context"] = context
    return settings


def _stops(config: _Config) -> GenerationSettings:
    stated = config.get("eos_token_id")
    tokens = [t for t in (stated if isinstance(stated, list) else [stated]) if t not in (None, -1)]
    return {"stop_tokens": list(dict.fromkeys(tokens))} if tokens else {}


def _special_tokens(config: _Config) -> GenerationSettings:
    """Keys such as `add_bos_token` end in the same way, and hold no text."""
    extra = config.get("extra_special_tokens")
    tokens = {
        key: value.get("content") if isinstance(value, dict) else value
        for key, value in {**(extra if isinstance(extra, dict) else {}), **config}.items()
        if key.endswith("_token")
    }
    named = {key: _storable(text) for key, text in tokens.items() if text and isinstance(text, str)}
    return {"special_tokens": named} if named else {}


def _template(config: _Config) -> GenerationSettings:
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}
    if template and isinstance(template, dict):
        if "default" not in template:
            raise ValueError("none of its chat templates is named 'default'")
        template = template["default"]
    return {"chat_template": checked_template(template)} if template else {}


def _template_file(content: bytes) -> GenerationSettings:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8") from None
    if not text.strip():
        raise ValueError("it is empty")
    return {"chat_template": checked_template(text.replace("\r\n", "\n"))}


def checked_template(template: Any) -> str:
    if not isinstance(template, str):
        raise ValueError("its chat template is not text")
    if len(template) > MOST_TEMPLATE_CHARACTERS:
        raise ValueError(
            f"its chat template has {len(template):,} characters, over the limit of "
            f"{MOST_TEMPLATE_CHARACTERS:,}"
        )
    return _storable(template)


def _storable(text: str) -> str:
    """A database takes neither NUL nor half of a surrogate pair, and JSON can spell both."""
    if "\0" in text or text.encode(errors="ignore").decode() != text:
        raise ValueError("it holds characters that are not text")
    return text


def _of_json(
    read: Callable[[_Config], GenerationSettings],
) -> Callable[[bytes], GenerationSettings]:
    def reader(content: bytes) -> GenerationSettings:
        if not isinstance(config := json.loads(content), dict):
            raise ValueError("it holds no settings")
        return read(config)

    return reader


# Later ones go over earlier ones, as they do in transformers.
READERS: tuple[tuple[str, Callable[[bytes], GenerationSettings]], ...] = (
    ("config.json", _of_json(_of_model)),
    (GENERATION_NAME, _of_json(_stops)),
    ("genai_config.json", _of_json(_of_genai)),
    ("special_tokens_map.json", _of_json(_special_tokens)),
    (TOKENS_NAME, _of_json(_special_tokens)),
    ("chat_template.json", _of_json(_template)),
    (TOKENS_NAME, _of_json(_template)),
    (TEMPLATE_NAME, _template_file),
)
NAMES = tuple(dict.fromkeys(name for name, _ in READERS))


def merged(earlier: GenerationSettings, later: GenerationSettings) -> GenerationSettings:
    settings = earlier | later
    if tokens := earlier.get("special_tokens", {}) | later.get("special_tokens", {}):
        settings["special_tokens"] = tokens
    return settings


def with_stop_token(settings: GenerationSettings, tokenizer: str) -> GenerationSettings:
    """The tokenizer's end of a text, where no file gives a number for it."""
    end = settings.get("special_tokens", {}).get("eos_token")
    if "stop_tokens" in settings or not end:
        return settings
    added = json.loads(tokenizer).get("added_tokens") or []
    numbers = [token["id"] for token in added if token["content"] == end]
    return {**settings, "stop_tokens": numbers} if numbers else settings
