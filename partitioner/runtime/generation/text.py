"""Turns new tokens into text that can be shown at once."""

from collections.abc import Sequence
from typing import Any

_BROKEN = "\N{REPLACEMENT CHARACTER}"
# Whether a token starts with a space depends on what precedes it.
_PRECEDING_TOKENS = 8


class TextStream:
    """It holds back part of a character, and what may turn out to be a stop string."""

    def __init__(self, tokenizer: Any, prompt: Sequence[int], stops: Sequence[str]) -> None:
        self._tokenizer, self._stops = tokenizer, stops
        self._shown, self._new = list(prompt[-_PRECEDING_TOKENS:]), list[int]()
        # A character's last bytes alone would spoil all bytes that follow them.
        while self._shown and self._decode(self._shown).startswith(_BROKEN):
            del self._shown[0]
        self._held, self._is_stopped = "", False
        self.pieces: list[str] = []

    def add(self, token: int) -> bool:
        """Whether a stop string has come."""
        self._new.append(token)
        text = self._pending()
        if text and not text.endswith(_BROKEN):
            self._shown, self._new = self._new, []
            self._release(text)
        return self._is_stopped

    def finish(self) -> None:
        """A character that was cut short is left out."""
        if not self._is_stopped:
            self._release(self._pending().rstrip(_BROKEN))
        if self._held:
            self.pieces.append(self._held)
        self._new, self._held = [], ""

    def _decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens, skip_special_tokens=True))

    def _pending(self) -> str:
        return self._decode(self._shown + self._new)[len(self._decode(self._shown)) :]

    def _release(self, text: str) -> None:
        text = self._held + text
        if found := [text.find(stop) for stop in self._stops if stop in text]:
            self._is_stopped, end = True, min(found)
        else:
            places = range(len(text))
            begun = (n for n in places if any(stop.startswith(text[n:]) for stop in self._stops))
            end = next(begun, len(text))
        self._held = "" if self._is_stopped else text[end:]
        if end:
            self.pieces.append(text[:end])
