"""What a language model adds to the command line of its bundle's run.py."""

import argparse
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..options import at_least
from ..serving.remote import Remote
from . import console
from .generator import DEFAULT_MAX_TOKENS, Generator, with_system

_DECODING = ("raw", "max_tokens", "temperature", "top_p", "seed", "stop")
_INTERRUPTED = 130


def add_options(parser: argparse.ArgumentParser) -> None:
    about = "With neither inputs nor a prompt, it reads standard input, or chats on a terminal."
    add = parser.add_argument_group("language models", about).add_argument
    add("--prompt", metavar="TEXT", help="what to answer")
    add("--prompt-file", type=Path, metavar="FILE", help="a text file with the prompt")
    add("--system", metavar="TEXT", help="instructions that come before the conversation")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    add(
        "--max-tokens",
        type=int,
        default=DEFAULT_MAX_TOKENS,
        metavar="N",
        help="the limit on new tokens",
    )
    add("--temperature", type=float, default=0.0, metavar="T", help="0, the default, is greedy")
    add("--top-p", type=float, default=1.0, metavar="P", help="draw from tokens of this share")
    add("--seed", type=int, metavar="N", help="the same seed draws the same tokens")
    add("--stop", action="append", default=[], metavar="TEXT", help="end just before this text")
    add("--context", type=at_least(2), metavar="N", help="the most tokens in a conversation")
    add("--json", action="store_true", help="print one JSON object")


def talk(folder: Path, arguments: argparse.Namespace, remotes: Mapping[int, Remote]) -> None:
    options = {name: getattr(arguments, name) for name in _DECODING}

    def ask(prompt: Any) -> Any:
        return generator.generate(with_system(prompt, arguments.system), **options)

    try:
        prompt = console.given_prompt(arguments.prompt, arguments.prompt_file, arguments.json)
        with Generator(folder, arguments.context, streams=1, remotes=remotes) as generator:
            if prompt is None:
                has_template = "chat_template" in generator.manifest["generation"]
                console.chat(ask, has_template and not arguments.raw, (ValueError,))
            elif arguments.json:
                console.write(json.dumps(ask(prompt).result()) + "\n")
            else:
                console.stream(ask(prompt))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
