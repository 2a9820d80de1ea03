"""Tokenizers, all kept as the tokenizer.json of the `tokenizers` library."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from partitioner.formats.base import Described


def checked(document: Any, most_tokens: int | None = None) -> Described:
    """Raises a ValueError unless it compiles. Its own truncation goes before `most_tokens`."""
    from tokenizers import Tokenizer

    text = json.dumps(document, ensure_ascii=False)
    try:
        tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # it has no class of its own
        raise ValueError(str(error)) from None
    limit = tokenizer.truncation["max_length"] if tokenizer.truncation else most_tokens
    vocabulary = tokenizer.get_vocab_size()
    return Described({"tokenizer": {"vocabulary": vocabulary, "max_length": limit}}, text)


def word_pieces(lines: Sequence[str]) -> Described:
    """BERT's, in lower case, from a token on each line."""
    vocabulary = {token: number for number, token in enumerate(lines)}
    model: Any = {"type": "WordPiece", "vocab": vocabulary, "unk_token": "[UNK]"}
    model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    normalizer = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
    parts = {
        "normalizer": {**normalizer, "strip_accents": None, "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _framing(vocabulary, ["[CLS]"], ["[SEP]"]),
    }
    return checked(_document(model, parts, vocabulary.get("[PAD]", 0)))


def whole_words(lines: Sequence[str], delimiter: str) -> Described:
    """Words between matches of a pattern, from a word and its number on each line."""
    vocabulary = {word: int(number) for word, number in (line.rsplit(" ", 1) for line in lines)}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<UNKNOWN>"}
    split = {"type": "Split", "pattern": {"Regex": delimiter}, "behavior": "Removed"}
    parts = {
        "pre_tokenizer": {**split, "invert": False},
        "post_processor": _framing(vocabulary, ["<START>"] if "<START>" in vocabulary else [], []),
    }
    return checked(_document(model, parts, vocabulary.get("<PAD>", 0)))


def _framing(vocabulary: Mapping[str, int], before: list[str], after: list[str]) -> Any:
    def special(tokens: list[str]) -> list[Any]:
        return [{"SpecialToken": {"id": token, "type_id": 0}} for token in tokens]

    single = [*special(before), {"Sequence": {"id": "A", "type_id": 0}}, *special(after)]
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {
            token: {"id": token, "ids": [vocabulary[token]], "tokens": [token]}
            for token in (*before, *after)
        },
    }


def _document(model: Any, parts: Mapping[str, Any], pad_id: int) -> Any:
    padding = {"strategy": "BatchLongest", "direction": "Right", "pad_to_multiple_of": None}
    return {
        "version": "1.0",
        "model": model,
        "added_tokens": [],
        "padding": {**padding, "pad_id": pad_id, "pad_type_id": 0, "pad_token": "[PAD]"},
        **parts,
    }
