"""Whose conversation lies in which of a served stage's slots."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException

from ..generation.steps import Row
from .remote import GONE

# After this, another client may have the slot. Its owner then sends its tokens again.
_IDLE_SECONDS = 10.0


@dataclass
class _Held:
    slot: int
    breaks: int
    used_at: float


class Conversations:
    """Each client numbers its own slots, so clients never meet in one."""

    def __init__(self, context: int, streams: int) -> None:
        self._context, self._streams = context, streams
        self._held: dict[tuple[str, int], _Held] = {}

    def __len__(self) -> int:
        return len(self._held)

    def admit(self, parameters: Mapping[str, Any]) -> list[Row]:
        """A step's rows, with the slots that they have here."""
        client, breaks, rows = _read(parameters)
        for row in rows:
            if row.past + len(row.tokens) > self._context or row.slot >= self._streams:
                raise ValueError(
                    f"It holds {self._streams} conversations of {self._context:,} tokens. Start "
                    "its server with a larger --context or --streams."
                )
            held = self._held.get((client, row.slot))
            # A step that was given up when a connection broke may still arrive, after later ones.
            if breaks < held.breaks if held else row.past:
                raise HTTPException(GONE, "It no longer has the conversation.")
        for row in sorted(rows, key=lambda row: (client, row.slot) not in self._held):
            held = self._held.get((client, row.slot))
            slot = held.slot if held else self._vacant(client)
            self._held[client, row.slot] = _Held(slot, breaks, time.monotonic())
            row.slot = slot
        return rows

    def _vacant(self, client: str) -> int:
        if free := set(range(self._streams)) - {held.slot for held in self._held.values()}:
            return min(free)
        others = [key for key in self._held if key[0] != client]
        oldest = min(others, key=lambda key: self._held[key].used_at)
        if time.monotonic() - self._held[oldest].used_at < _IDLE_SECONDS:
            raise HTTPException(429, "All its conversations are in use. Give it more --streams.")
        return self._held.pop(oldest).slot

    def release(self, client: str) -> None:
        self._held = {key: held for key, held in self._held.items() if key[0] != client}


def _read(parameters: Mapping[str, Any]) -> tuple[str, int, list[Row]]:
    try:
        rows = [
            Row(row["slot"], row["past"], row["tokens"], row.get("choice"))
            for row in json.loads(parameters["rows"])
        ]
        client, breaks = parameters["client"], parameters.get("breaks", 0)
        counts = [breaks, *(n for row in rows for n in (row.slot, row.past, *row.tokens))]
        is_sound = (
            isinstance(client, str)
            and len(client) <= 100
            and all(type(count) is int and 0 <= count < 2**31 for count in counts)
            and len({row.slot for row in rows}) == len(rows) > 0
            and all(len(row.tokens) == 1 or (row.tokens and len(rows) == 1) for row in rows)
            and all(row.choice is None or _is_choice(row.choice) for row in rows)
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        is_sound = False
    if not is_sound:
        raise ValueError(
            "A step has a `client`, and as `rows` a JSON list with each conversation's `slot`, "
            "`past`, `tokens` and `choice`. Several rows have one token each."
        )
    return client, breaks, rows


def _is_choice(choice: Sequence[Any]) -> bool:
    temperature, top_p, seed = choice
    return bool(0 <= temperature < math.inf and 0 < top_p <= 1 and type(seed) is int and seed >= 0)
