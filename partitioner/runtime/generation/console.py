"""Talking to a language model from a terminal, for `stagecut generate` and a bundle's run.py."""

import codecs
import contextlib
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .template import MOST_CHARACTERS

# From a prompt to its reply.
Ask = Callable[[Any], Any]

# Control characters, and those that turn the direction of text.
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MOST_BYTES = 4 * MOST_CHARACTERS
_CLOSED_PIPE = 141
_ENDINGS = {
    "length": " It ended at --max-tokens.",
    "context": " It ended as the context is full.",
    "cancelled": " It was stopped.",
}


def given_prompt(text: str | None, file: Path | None, as_json: bool) -> str | None:
    """None stands for a chat."""
    if text is not None and file:
        raise ValueError("Give either --prompt or --prompt-file.")
    if text is not None:
        return text
    if file:
        with file.open("rb") as opened:
            return _decoded(opened.read(_MOST_BYTES + 1), f"'{file}'")
    if not sys.stdin.isatty():
        return _decoded(sys.stdin.buffer.read(_MOST_BYTES + 1), "Standard input")
    if as_json:
        raise ValueError("--json is for one reply. Give --prompt or --prompt-file.")
    return None


def _decoded(content: bytes, name: str) -> str:
    """Without the line ending that editors and `echo` add."""
    if len(content) > _MOST_BYTES:
        raise ValueError(f"{name} has over {_MOST_BYTES / 1e6:.0f} MB. Give a shorter prompt.")
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    with contextlib.suppress(UnicodeError):
        if "\0" not in (text := content.decode("utf-16" if is_wide else "utf-8-sig")):
            text = text.replace("\r\n", "\n").removesuffix("\n")
            if not text:
                raise ValueError(f"{name} is empty. Give --prompt TEXT.")
            return text
    raise ValueError(f"{name} is not text in UTF-8. Save it as that.")


def harmless(text: str) -> str:
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)


def write(text: str) -> None:
    """Ends the program quietly once nobody reads it."""
    encoding = sys.stdout.encoding
    try:
        print(harmless(text).encode(encoding, "backslashreplace").decode(encoding), end="")
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        sys.exit(_CLOSED_PIPE)


def stream(reply: Any) -> Mapping[str, Any]:
    """Prints its text as it comes and then its figures, and returns its result."""
    for piece in reply:
        write(piece)
    result: Mapping[str, Any] = reply.result()
    write("\n")
    print(*_figures(result), sep="\n", file=sys.stderr)
    return result


def _figures(result: Mapping[str, Any]) -> Iterator[str]:
    prompt, new = result["prompt_tokens"], len(result["tokens"])
    facts = [f"{prompt:,} in the prompt ({result['reused_tokens']:,} reused)", f"{new:,} new"]
    facts.append(f"context {result['context']:,}")
    if result["seed"] is not None:
        facts.append(f"seed {result['seed']}")
    yield f"Tokens: {', '.join(facts)}.{_ENDINGS.get(result['finish_reason'], '')}"
    if not new:
        return
    speed = f"First token after {result['time_to_first_token_ms']:,.0f} ms"
    if rate := result["tokens_per_second"]:
        times = " + ".join(f"{stage['token_ms']:.1f}" for stage in result["stages"])
        speed += f", then {rate:,.1f} tokens/s, with {times} ms a token in the stages"
    yield f"{speed} (measured)."


def chat(ask: Ask, has_roles: bool, mistakes: tuple[type[Exception], ...]) -> None:
    """Without roles, each line is continued on its own. `mistakes` do not end the chat."""
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (lets `input` edit, and take lines of any length)
    invitation = "Type a message. /new starts again" if has_roles else "Type a text to continue"
    print(f"{invitation}. Ctrl-C stops a reply, and Ctrl-D leaves.", file=sys.stderr)
    messages: list[dict[str, str]] = []
    while (line := _next_line()) is not None:
        if line.strip() == "/new":
            messages = []
        elif line.strip():
            asked = [*messages, {"role": "user", "content": line}]
            try:
                reply = ask(asked)
            except mistakes as error:
                print(f"Error: {harmless(str(error))}", file=sys.stderr)
                continue
            write("" if has_roles else line)
            with _interrupting(reply.cancel):
                answer = {"role": "assistant", "content": stream(reply)["text"]}
            messages = [*asked, answer] if has_roles else []


def _next_line() -> str | None:
    try:
        return input("\n> ")
    except (EOFError, KeyboardInterrupt):
        write("\n")
        return None


@contextlib.contextmanager
def _interrupting(cancel: Callable[[], None]) -> Iterator[None]:
    """A KeyboardInterrupt amid a step would lose the caches."""
    before = signal.signal(signal.SIGINT, lambda *_: cancel())
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
