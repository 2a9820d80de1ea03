"""What a language model is asked, and its reply as it comes."""

import json
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Annotated, Any, Literal, cast

from pydantic import StringConstraints
from typing_extensions import TypedDict

from partitioner.execution.processes.resident import Call
from partitioner.progress import Progress
from partitioner.runtime.generation.generator import DEFAULT_MAX_TOKENS, Prompt
from partitioner.spec import ONE_OR_MORE, Flag, JobLimit, Spec, invalid, option


class Decoding(Spec):
    system: Annotated[
        str | None, option("System message", "Instructions that come before the conversation.")
    ] = None
    raw: Annotated[bool, option("Raw text", "Continue the text, without the chat template.")] = (
        False
    )
    max_tokens: Annotated[
        int, option("Most tokens", "The limit on new tokens.", ge=1), JobLimit(4096)
    ] = DEFAULT_MAX_TOKENS
    temperature: Annotated[
        float, option("Temperature", "At 0, the likeliest token is always taken.", ge=0)
    ] = 0.0
    top_p: Annotated[
        float,
        option("Top-p", "Draw from the likeliest tokens that have this share.", gt=0, le=1),
    ] = 1.0
    seed: Annotated[
        int | None,
        option("Seed", "The same seed draws the same tokens.", ge=0),
        JobLimit(2**53 - 1),
    ] = None
    stop: Annotated[
        Sequence[Annotated[str, StringConstraints(min_length=1)]],
        ONE_OR_MORE,
        option("Stop text", "End the reply just before this text."),
        Flag(metavar="TEXT"),
    ] = ()


class StageTimes(TypedDict):
    """`prompt_ms` is for all of the prompt that was not reused, and `token_ms` for a later step."""

    prompt_ms: float
    token_ms: float | None


class Completion(TypedDict):
    """`tokens` are the new ids, with any stop token. `reused_tokens` of the prompt were in a cache.

    `tokens_per_second` counts from the first one on. `seed` is null for a greedy reply.
    """

    text: str
    tokens: list[int]
    finish_reason: Literal["stop", "length", "context", "cancelled"]
    prompt_tokens: int
    reused_tokens: int
    context: int
    seed: int | None
    time_to_first_token_ms: float | None
    tokens_per_second: float | None
    stages: list[StageTimes]


def plain_prompt(prompt: Any) -> Prompt:
    """Token ids may be any framework's array."""
    given = prompt.tolist() if hasattr(prompt, "tolist") else prompt
    if isinstance(given, str):
        return _as_json(given)
    if isinstance(given, list | tuple):
        if all(isinstance(token, Integral) for token in given):
            return [int(token) for token in given]
        if all(isinstance(message, Mapping) for message in given):
            return _as_json([dict(message) for message in given])
    raise invalid(
        f"A prompt is text, a list of messages or a list of token ids, not {prompt!r:.60}. Give "
        "one of those."
    )


def _as_json(prompt: Prompt) -> Prompt:
    """The bundle's process cannot import a caller's own classes, such as an enum of roles."""
    try:
        return cast(Prompt, json.loads(json.dumps(prompt)))
    except (TypeError, ValueError) as error:
        raise invalid(f"A message holds only what JSON can. {error}. Leave that out.") from None


class Reply:
    """Iterate over it for pieces of text. Leaving the loop early, or dropping it, cancels it."""

    def __init__(self, call: Call, bundle: object) -> None:
        self._call, self._kept_open = call, bundle
        self._pieces = deque[str]()
        self._result: Completion | None = None
        self._cancel = weakref.finalize(self, call.cancel)
        self._receive()  # a prompt that is refused raises here

    def __iter__(self) -> Iterator[str]:
        try:
            yield from iter(self.__next__, None)
        finally:
            self.cancel()

    def __next__(self) -> str:
        while not (self._pieces or self._result):
            self._receive()
        if not self._pieces:
            raise StopIteration
        return self._pieces.popleft()

    def cancel(self) -> None:
        """Any thread may call this. The result then has what had come."""
        self._cancel()

    def result(self, progress: Progress | None = None) -> Completion:
        """Waits for the end. Meanwhile, `progress` gets each piece as a `text` event."""
        while self._result is None:
            self._receive(progress)
        return self._result

    def _receive(self, progress: Progress | None = None) -> None:
        try:
            kind, data, _ = self._call.receive(progress)
            if kind == "result":
                self._result = data
                self._cancel.detach()
            elif kind == "text":
                self._pieces.append(data)
                if progress:
                    progress.emit("text", {"text": data})
        except BaseException:  # such as Ctrl-C
            self.cancel()
            raise
