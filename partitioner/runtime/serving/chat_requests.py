"""Reads a request for one of OpenAI's completions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..generation.generator import Prompt

# As OpenAI has it. A chat goes on until its context is full.
_COMPLETION_TOKENS = 16
_MOST_STOPS = 16
_READ = (
    *("model", "max_tokens", "max_completion_tokens", "temperature", "top_p", "seed", "stop"),
    *("stream", "stream_options"),
)
# They say nothing about the answer.
_IGNORED = (
    *("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key"),
    "parallel_tool_calls",
)
# Clients send these with values that change nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "echo": (False,),
    "suffix": ("",),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", dict: "an object"}


@dataclass(frozen=True)
class Completion:
    """`options` are those of `Generator.generate`."""

    prompt: Prompt
    options: dict[str, Any]
    is_streamed: bool
    streams_usage: bool


def read_completion(message: Mapping[str, Any], is_chat: bool, context: int) -> Completion:
    given = {key: value for key, value in message.items() if value is not None}
    for key, value in given.items():
        is_known = key in (*_READ, *_IGNORED, "messages" if is_chat else "prompt")
        if not (is_known or value in _NEUTRAL.get(key, ())):
            raise ValueError(f"`{key}` is not offered here. Leave it out.")
    most = _option(given, "max_tokens", int, context if is_chat else _COMPLETION_TOKENS)
    seed = _option(given, "seed", int, None)
    options = {
        "raw": not is_chat,
        "max_tokens": _option(given, "max_completion_tokens", int, most),
        "temperature": _option(given, "temperature", float, 0.0),
        "top_p": _option(given, "top_p", float, 1.0),
        "seed": None if seed is None else seed % 2**64,
        "stop": _stops(given.get("stop", [])),
    }
    prompt = _messages(given.get("messages")) if is_chat else _prompt(given.get("prompt"))
    usage = _option(_option(given, "stream_options", dict, {}), "include_usage", bool, False)
    return Completion(prompt, options, _option(given, "stream", bool, False), usage)


def _option(given: Mapping[str, Any], key: str, kind: type, default: Any) -> Any:
    if (value := given.get(key)) is None:
        return default
    if type(value) is not kind and not (kind is float and type(value) is int and value < 2**63):
        raise ValueError(f"`{key}` must be {_KINDS[kind]}.")
    return value


def _stops(stop: Any) -> list[str]:
    stops = stop if isinstance(stop, list) else [stop]
    if len(stops) > _MOST_STOPS or not all(isinstance(each, str) for each in stops):
        raise ValueError(f"`stop` must be a text, or a list of at most {_MOST_STOPS}.")
    return stops


def _prompt(prompt: Any) -> Prompt:
    if isinstance(prompt, list) and len(prompt) == 1 and type(prompt[0]) is not int:
        (prompt,) = prompt
    is_tokens = isinstance(prompt, list) and all(type(token) is int for token in prompt)
    if not (is_tokens or isinstance(prompt, str)):
        raise ValueError("`prompt` must be one text, or one list of token ids.")
    found: Prompt = prompt
    return found


def _messages(messages: Any) -> Prompt:
    if not (messages and isinstance(messages, list) and all(type(m) is dict for m in messages)):
        raise ValueError(
            "`messages` must be a list of objects, each with a `role` and a `content`."
        )
    return [
        {
            # OpenAI's newer name, which no template knows.
            "role": "system" if message.get("role") == "developer" else message.get("role"),
            "content": _content(message.get("content")),
        }
        for message in messages
    ]


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in content):
        raise ValueError("The model reads only text. Leave the other parts of the message out.")
    return "".join(part["text"] for part in content)
