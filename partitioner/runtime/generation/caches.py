"""One stage's caches, for all of its conversations, and the call of its engine on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..arrays import Feeds
from ..state import zeros
from .steps import Row

_LEAST_TOKENS = 256
_Entry = Mapping[str, Any]


class _Caches:
    def __init__(self, engine: Any, stage: _Entry, manifest: _Entry) -> None:
        self._engine, self._stage, self._tensors = engine, stage, manifest["tensors"]
        self._entries = [e for e in manifest["state"] if e["output"] in stage["outputs"]]
        # Of these, the stage only takes the size.
        self._measured = [
            e for e in manifest["state"] if e["input"] in stage["inputs"] and e not in self._entries
        ]
        state = {entry["output"] for entry in self._entries}
        self._outputs = [key for key in stage["outputs"] if key not in state]
        self._lengths: dict[int, int] = {}

    def _zeros(self, entry: _Entry, rows: int, length: int) -> Any:
        return zeros(entry, self._tensors[entry["input"]]["dtype"], rows, length)

    def __call__(self, rows: Sequence[Row], inputs: Feeds, optional: Feeds) -> Feeds:
        """The stage's outputs but its state, from its inputs but the state."""
        for row in rows:
            if self._entries and row.past > (held := self._lengths.get(row.slot, 0)):
                raise RuntimeError(f"it holds {held} tokens of a conversation, not {row.past}")
            self._lengths[row.slot] = row.past
        outputs = self._run(rows, inputs, optional)
        self._lengths |= {row.slot: row.past + len(row.tokens) for row in rows}
        return outputs

    def _run(self, rows: Sequence[Row], inputs: Feeds, optional: Feeds) -> Feeds:
        raise NotImplementedError


class CachesInPlace(_Caches):
    """Fused attention writes into buffers of (conversations, heads, tokens, size).

    They double as they fill, up to the planned sizes. A step needs its conversations side by side.
    """

    def __init__(
        self, engine: Any, stage: _Entry, manifest: _Entry, context: int, streams: int
    ) -> None:
        super().__init__(engine, stage, manifest)
        self._context, self._streams = context, streams
        self._buffers = [self._zeros(entry, 0, 0) for entry in self._entries]
        self._slots: list[int] = []  # in the order in which the buffers hold them
        self._room = (0, 0)
        self._calls: dict[tuple[int, int], Any] = {}

    def _run(self, rows: Sequence[Row], inputs: Feeds, optional: Feeds) -> Feeds:
        slots = [row.slot for row in rows]
        self._slots += [slot for slot in slots if slot not in self._slots]
        self._make_room(len(self._slots), max(row.past + len(row.tokens) for row in rows))
        start = self._gather(slots)
        if (span := (start, start + len(rows))) not in self._calls:
            buffers = {
                (entry["input"], entry["output"]): buffer[slice(*span)]
                for entry, buffer in zip(self._entries, self._buffers, strict=True)
            }
            self._calls[span] = self._engine.in_place(buffers, self._outputs)
        return dict(zip(self._outputs, self._calls[span]({**inputs, **optional}), strict=True))

    def _make_room(self, count: int, length: int) -> None:
        had_count, had_length = self._room
        if count <= had_count and length <= had_length:
            return
        count = _doubled(had_count or 1, count, self._streams)
        length = _doubled(had_length or _LEAST_TOKENS, length, self._context)
        self._calls.clear()
        grown = self._buffers
        for index, entry in enumerate(self._entries):  # so that only one is ever held twice
            old, new = grown[index], self._zeros(entry, count, length)
            for place, slot in enumerate(self._slots[: len(old)]):
                new[place, :, : self._lengths[slot]] = old[place, :, : self._lengths[slot]]
            grown[index] = new
        self._room = count, length

    def _gather(self, slots: Sequence[int]) -> int:
        """Where the first of them lies, once the others follow it."""
        order = self._slots
        start = min(order.index(slots[0]), len(order) - len(slots))
        for place, slot in enumerate(slots, start):
            if (found := order.index(slot)) != place:
                used = max(self._lengths[slot], self._lengths[order[place]])
                for buffer in self._buffers:
                    buffer[[place, found], :, :used] = buffer[[found, place], :, :used]
                order[place], order[found] = slot, order[place]
        return start


def _doubled(size: int, needed: int, most: int) -> int:
    while size < needed:
        size *= 2
    return max(needed, min(size, most))


class CopiedCaches(_Caches):
    """Any other attention gives new caches at each step. A batch is padded on the left."""

    def __init__(self, engine: Any, stage: _Entry, manifest: _Entry) -> None:
        super().__init__(engine, stage, manifest)
        self._held: dict[tuple[int, str], Any] = {}

    def _run(self, rows: Sequence[Row], inputs: Feeds, optional: Feeds) -> Feeds:
        longest = max(row.past for row in rows)
        fed = {**inputs, **{e["input"]: self._zeros(e, len(rows), longest) for e in self._measured}}
        fed |= {entry["input"]: self._batched(entry, rows, longest) for entry in self._entries}
        results = self._engine([fed[key] for key in self._stage["inputs"]], optional)
        outputs = dict(zip(self._stage["outputs"], results, strict=True))
        for entry in self._entries:
            batch = outputs.pop(entry["output"])
            for place, row in enumerate(rows):
                own = batch[_part(entry, slice(place, place + 1), slice(longest - row.past, None))]
                # A view would keep its neighbours' old caches alive.
                self._held[row.slot, entry["input"]] = own.copy() if len(rows) > 1 else own
        return outputs

    def _batched(self, entry: _Entry, rows: Sequence[Row], longest: int) -> Any:
        def own(row: Row) -> Any:
            return self._held[row.slot, entry["input"]][_part(entry, slice(None), slice(row.past))]

        if len(rows) == 1 and longest:
            return np.ascontiguousarray(own(rows[0]))
        batch = self._zeros(entry, len(rows), longest)
        for place, row in enumerate(rows):
            if row.past:
                where = _part(entry, slice(place, place + 1), slice(longest - row.past, None))
                batch[where] = own(row)
        return batch


def _part(entry: _Entry, rows: slice, tokens: slice) -> tuple[slice, ...]:
    parts = {entry["batch_axis"]: rows, entry["axis"]: tokens}
    return tuple(parts.get(axis, slice(None)) for axis in range(len(entry["shape"])))
