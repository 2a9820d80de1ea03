"""Renders a chat template, which is a stranger's program: in Jinja's sandbox, in a process of its
own that has limits on its time and memory. That process runs this file as a script."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

MOST_CHARACTERS = 2**22
_MOST_SECONDS = 5
_MOST_MEMORY_BYTES = 2**29
# It gets no secrets, only what Python needs to start and to find Jinja.
_KEPT_SETTINGS = ("PYTHONPATH", "PYTHONHOME", "HOME", "APPDATA", "SYSTEMROOT", "LD_LIBRARY_PATH")
_REMEDY = "Write the prompt out yourself, and give it as raw text."


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        self._source, self._special_tokens = source, special_tokens
        self._lock = threading.Lock()
        self._process = self._start()
        # An empty template, so that starting Python and Jinja is no part of a first token's time.
        self._ask(b'["", {}]\n')

    def _start(self) -> "subprocess.Popen[bytes]":
        settings = {key: os.environ[key] for key in _KEPT_SETTINGS if key in os.environ}
        pipe = subprocess.PIPE
        return subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, env=settings)

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        values = {**self._special_tokens, "messages": messages, "add_generation_prompt": True}
        question = json.dumps([self._source, values]).encode() + b"\n"
        with self._lock:
            if self._process.poll() is not None:
                self.close()
                self._process = self._start()
            answer = self._ask(question)
        if not answer:
            raise ValueError(
                f"The model's chat template did not end within {_MOST_SECONDS} seconds. {_REMEDY}"
            )
        is_rendered, text = json.loads(answer)
        if not is_rendered:
            raise ValueError(text)
        return str(text)

    def _ask(self, question: bytes) -> bytes:
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        timer = threading.Timer(_MOST_SECONDS, process.kill)
        timer.start()
        answer = b""
        try:
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(question)
                process.stdin.flush()
            answer = process.stdout.readline()
        finally:
            timer.cancel()
            if not answer.endswith(b"\n"):
                self.close()
        return answer if answer.endswith(b"\n") else b""

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError, ValueError):
            self._process.communicate()


class _RefusalError(Exception):
    """A template's own objection to the messages."""


def _refuse(reason: object) -> None:
    raise _RefusalError(reason)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _environment() -> Any:
    """With the settings and names that templates are written for."""
    from jinja2.ext import Extension, loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """Marks what a model is trained on, and changes no text."""

        tags = {"generation"}

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals["raise_exception"] = _refuse
    environment.globals["strftime_now"] = lambda form: datetime.now().strftime(form)
    return environment


def _serve() -> None:
    if sys.platform == "linux":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        most = _MOST_MEMORY_BYTES if hard < 0 else min(hard, _MOST_MEMORY_BYTES)
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its owner ends it
    compiled = functools.cache(lambda source: _environment().from_string(source))
    for line in sys.stdin.buffer:
        if hasattr(signal, "alarm"):  # in case its owner dies meanwhile
            signal.alarm(2 * _MOST_SECONDS)
        print(json.dumps(_answer(compiled, *json.loads(line))), flush=True)
        if hasattr(signal, "alarm"):
            signal.alarm(0)


def _answer(compiled: Any, source: str, values: Mapping[str, Any]) -> tuple[bool, str]:
    try:
        text = compiled(source).render({"tools": None, "documents": None, **values})
    except _RefusalError as error:
        return False, f"The model's chat template refuses these messages: {str(error)[:300]}"
    except ImportError:
        return False, "A chat template needs Jinja. Run: pip install jinja2"
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:300]}".rstrip(":. ")
        return False, f"The model's chat template failed ({cause}). {_REMEDY}"
    if len(text) > MOST_CHARACTERS:
        return False, f"The model's chat template gave {len(text):,} characters. {_REMEDY}"
    return True, text


if __name__ == "__main__":
    _serve()
