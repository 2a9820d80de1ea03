"""Drives the unsplit model the plain way. It shares no handling of caches with the stages."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from partitioner.errors import is_out_of_memory, summarise
from partitioner.execution.bundle.manifest import Wiring
from partitioner.execution.bundle.state import StateEntry
from partitioner.formats.base import Arrays
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.generation.steps import Row, model_inputs
from partitioner.runtime.state import zeros


class OddModelError(Exception):
    """What the unsplit model does that a generator cannot work with, as the end of a sentence."""


def empty_caches(wiring: Wiring) -> Feeds:
    return {
        e["input"]: zeros(e, wiring["tensors"][e["input"]]["dtype"], 1) for e in wiring["state"]
    }


class FedBack:
    """Each conversation's caches are the outputs of its last call. A batch is padded."""

    def __init__(self, run: Callable[[Feeds], Arrays], wiring: Wiring) -> None:
        self._run, self._wiring, self._empty = run, wiring, empty_caches(wiring)
        self._held: dict[int, Feeds] = {}

    def _feeds(self, rows: Sequence[Row], all_logits: bool) -> Feeds:
        feeds, longest = model_inputs(self._wiring, rows, all_logits), max(row.past for row in rows)
        for entry in self._wiring["state"]:
            parts = [self._padded(entry, row, longest - row.past) for row in rows]
            whole = np.concatenate(parts, entry["batch_axis"]) if len(rows) > 1 else parts[0]
            feeds[entry["input"]] = whole
        return feeds

    def __call__(self, rows: Sequence[Row], all_logits: bool = False, keeps: bool = True) -> Feeds:
        """All that it gives but the caches. Unless it `keeps` those, nothing has happened."""
        try:
            values = dict(self._run(self._feeds(rows, all_logits)))
            caches = [(entry, values.pop(entry["output"])) for entry in self._wiring["state"]]
            for place, row in enumerate(rows if keeps else ()):
                own = {e["input"]: self._own(e, batch, rows, place) for e, batch in caches}
                self._held[row.slot] = own
        except Exception as error:  # each runtime has classes of its own
            if is_out_of_memory(error):
                raise
            raise OddModelError(f"fails ({summarise(error, 200).rstrip('.')})") from None
        return values

    @property
    def _pads_left(self) -> bool:
        return self._wiring["generation"]["batching"] == "left"

    def _padded(self, entry: StateEntry, row: Row, gap: int) -> Any:
        cache = (self._held[row.slot] if row.past else self._empty)[entry["input"]]
        if not gap or entry["axis"] is None:
            return cache
        widths = [(0, 0)] * cache.ndim
        widths[entry["axis"]] = (gap, 0) if self._pads_left else (0, gap)
        return np.pad(cache, widths)

    def _own(self, entry: StateEntry, batch: Any, rows: Sequence[Row], place: int) -> Any:
        if len(rows) == 1:
            return batch
        cache, axis = batch.take([place], entry["batch_axis"]), entry["axis"]
        if axis is None:
            return cache
        gap = max(row.past for row in rows) - rows[place].past
        return cache.take(np.arange(cache.shape[axis] - gap) + gap * self._pads_left, axis)
