"""Talks to the language model in a bundle."""

import json
import math
import secrets
import time
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from ..cores import available_cores
from ..serving.remote import Remote
from .reply import Reply
from .rings import InTurn, Overlapping, Ring, StepThrough, lanes_on
from .scheduler import Request, Scheduler
from .stage import Stage
from .steps import USUAL_CONTEXT
from .template import MOST_CHARACTERS, ChatTemplate
from .text import TextStream

DEFAULT_MAX_TOKENS = 256
# Where the plan names none. Caches take memory only once they are used.
_USUAL_STREAMS = 4

# Text, a conversation's messages with their `role` and `content`, or token ids.
Prompt = str | Sequence[Mapping[str, Any]] | Sequence[int]


class Generator:
    """It keeps its stages loaded, and any number of threads may use it.

    `context` and `streams` go over those that the bundle was planned for. With many streams,
    stages share the cores out and work side by side. `remotes` are stages that run elsewhere, by
    index, and `lanes` is then how many stages can work at a time. A `ring` replaces all stages.
    """

    def __init__(
        self,
        folder: Path,
        context: int | None = None,
        streams: int | None = None,
        ring: Ring | None = None,
        *,
        remotes: Mapping[int, Remote] | None = None,
        lanes: int | None = None,
    ) -> None:
        self.manifest = manifest = json.loads((folder / "manifest.json").read_bytes())
        generation = generation_of(manifest)
        self.context, self.streams = planned_load(generation, context, streams)
        self._tokenizer = _read_tokenizer(folder, manifest)
        self.engines: list[Any] = []
        at_once = streams or generation["streams"] or 1
        ring = ring or self._ring(folder, at_once, remotes or {}, lanes)
        self._scheduler = Scheduler(ring, manifest, self.context, self.streams)
        source = generation.get("chat_template")
        self._template = ChatTemplate(source, generation["special_tokens"]) if source else None

    def _ring(
        self, folder: Path, at_once: int, remotes: Mapping[int, Remote], lanes: int | None
    ) -> Ring:
        count, cores = len(self.manifest["stages"]), len(available_cores())
        here = lanes_on(cores, count - len(remotes), at_once)
        stages: list[StepThrough] = []
        for index in range(count):
            if index in remotes:
                stages.append(remotes[index].step)
                continue
            load = self.context, self.streams
            stages.append(stage := Stage.load(folder, self.manifest, index, *load, cores // here))
            self.engines.append(stage.engine)
        lanes = lanes or min(count, here + len(remotes))
        if lanes == 1:
            return InTurn(stages)
        return Overlapping(stages, self.manifest["generation"], lanes, remotes)

    def generate(
        self,
        prompt: Prompt,
        *,
        raw: bool = False,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        temperature: float = 0.0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> Reply:
        """Greedy, unless given a `temperature`. The chat template applies, unless `raw`.

        A prompt that begins as an earlier one and its reply did takes up that cache.
        """
        started, stops = time.perf_counter(), [stop] if isinstance(stop, str) else list(stop)
        _check_options(max_tokens, temperature, top_p, seed, stops)
        tokens = self.encode(prompt, raw)
        text = TextStream(self._tokenizer, tokens, stops) if self._tokenizer else None
        request = Request(
            tokens,
            max_tokens,
            self.manifest["generation"]["stop_tokens"],
            (temperature, top_p, secrets.randbits(31) if seed is None else int(seed)),
            text.add if text else None,
            started=started,
        )
        return Reply(self._scheduler, self._scheduler.submit(request), text)

    def encode(self, prompt: Prompt, raw: bool = False) -> list[int]:
        """Without a template, the contents of messages simply follow each other."""
        given: Any = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if all(isinstance(token, Integral) for token in given):
            if min(given, default=0) < 0 or max(given, default=0) >= self._vocabulary:
                raise ValueError(f"Token ids go from 0 to {self._vocabulary - 1:,}.")
            return [int(token) for token in given]
        if self._tokenizer is None:
            raise ValueError(
                "The model came without a tokenizer. Put its tokenizer.json and config.json beside "
                "it and split it again, or give token ids."
            )
        text = _contents(given)
        if self._template and not raw:
            # A template writes the special tokens itself.
            rendered = self._template.render([dict(message) for message in given])
            return list(self._tokenizer.encode(rendered, add_special_tokens=False).ids)
        return list(self._tokenizer.encode(text).ids)

    @property
    def _vocabulary(self) -> int:
        return int(self.manifest["tensors"][self.manifest["generation"]["logits"]]["example"][-1])

    def close(self) -> None:
        self._scheduler.close()
        self.engines = []
        if self._template:
            self._template.close()

    def __enter__(self) -> "Generator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def generation_of(manifest: Mapping[str, Any]) -> Any:
    if "generation" not in manifest:
        raise ValueError(
            f"'{manifest['model']['name']}' cannot generate, as it is not a language model "
            "with caches. Split a decoder's checkpoint, or an ONNX export that has caches."
        )
    return manifest["generation"]


def with_system(prompt: Prompt, system: str | None) -> Prompt:
    if not system:
        return prompt
    given: Any = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not all(isinstance(each, Mapping) and each.get("role") != "system" for each in given[:1]):
        raise ValueError("A system message cannot go before token ids or another. Leave it out.")
    return [{"role": "system", "content": system}, *given]


def planned_load(
    generation: Mapping[str, Any], context: int | None, streams: int | None
) -> tuple[int, int]:
    """The context and the streams: as given, or else as the bundle was planned."""
    most = generation["most_context"]
    if context and most and context > most:
        raise ValueError(f"The model's context is {most:,} tokens at most, not {context:,}.")
    return (
        context or generation["context"] or USUAL_CONTEXT,
        streams or generation["streams"] or _USUAL_STREAMS,
    )


def _read_tokenizer(folder: Path, manifest: Mapping[str, Any]) -> Any:
    if "tokenizer" not in manifest:
        return None
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str((folder / manifest["tokenizer"]["file"]).read_text("utf-8"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _contents(messages: Sequence[Any]) -> str:
    for message in messages:
        is_message = isinstance(message, Mapping)
        if not (is_message and all(isinstance(message.get(k), str) for k in ("role", "content"))):
            raise ValueError("Each message needs a `role` and a `content`, both as text.")
    text = "".join(message["content"] for message in messages)
    if len(text) > MOST_CHARACTERS:
        raise ValueError(
            f"The prompt has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}."
        )
    try:
        text.encode()
    except UnicodeError:
        raise ValueError("The prompt is not valid Unicode. Give it as UTF-8.") from None
    return text


def _check_options(
    max_tokens: int, temperature: float, top_p: float, seed: int | None, stops: Sequence[str]
) -> None:
    if max_tokens < 1:
        raise ValueError("The limit on new tokens must be 1 or more.")
    if not 0 <= temperature < math.inf:
        raise ValueError("The temperature must be 0 or more.")
    if not 0 < top_p <= 1:
        raise ValueError("Top-p must be above 0, and 1 at most.")
    if seed is not None and seed < 0:
        raise ValueError("The seed must be 0 or more.")
    if not all(stops):
        raise ValueError("A stop string cannot be empty.")
