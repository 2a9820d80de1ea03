"""Holds conversations with the unsplit model, and keeps what the stages must give in each step.

On the way it finds out how much of a generator's ways the model itself bears.
"""

import re
from collections import deque
from collections.abc import Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from partitioner.execution.bundle.compare import INT8_TOLERANCE, compare, model_tolerance
from partitioner.execution.bundle.decoding.plain import FedBack, OddModelError
from partitioner.execution.bundle.decoding.script import (
    Kind,
    Move,
    Recording,
    Scores,
    Script,
    rows_of,
)
from partitioner.execution.bundle.manifest import Wiring
from partitioner.formats.base import OpenModel
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, storable
from partitioner.runtime.generation.steps import USUAL_CONTEXT, Row, Step, take_joined

# Lengths count in units of this many tokens, or of fewer where the context is short of 12 units.
_UNIT = 4
_QUANTISED = re.compile("Quant|Integer|NBits|QLinear")
# Reading with and without caches sums in other orders. This only asks whether they mean the same.
_REORDERED = 10
_NO_PADDING = (
    "In a batch of conversations of different lengths, the unsplit model {}. So only those of "
    "equal lengths share a step."
)
_NO_BATCH = "In a batch of conversations, the unsplit model {}. So each takes its steps alone."


class Recorder:
    def __init__(self, progress: Progress, model: OpenModel, script: Script) -> None:
        self._progress, self._model, self._script = progress, model, script
        self._generation = generation = script.wiring["generation"].copy()
        self._wiring: Wiring = {**script.wiring, "generation": generation}
        self._unsplit = FedBack(model.run_original, self._wiring)
        self._room = generation["most_context"] or USUAL_CONTEXT
        self._unit = max(1, min(_UNIT, self._room // 12))
        # In a model that is quantised already, the least difference moves values by whole steps.
        self._is_quantised = any(_QUANTISED.search(node.op) for node in model.graph.operations)
        exact = model_tolerance(model.graph)
        self._tolerance = INT8_TOLERANCE if self._is_quantised else exact
        self._reordered = INT8_TOLERANCE if self._is_quantised else _REORDERED * exact
        self._scored_chunk = 1
        self._moves: list[Move] = []
        self._notes: list[str] = []
        # By slot: the tokens so far, and last the one that the model chose.
        self._said: dict[int, list[int]] = {}

    def record(self) -> Recording:
        try:
            self._talk_as_it_can()
            self._batch_as_it_can()
            scores = self._score()
            self._keep_boundaries()
        except OddModelError as error:
            note = cannot_generate(f"Taken through a conversation, the unsplit model {error}")
            return Recording(
                generation=None, moves=[], scored_chunk=0, scores=_no_scores(), notes=[note]
            )
        return {
            "generation": self._generation,
            "moves": self._moves,
            "scored_chunk": self._scored_chunk,
            "scores": scores,
            "notes": self._notes,
        }

    def _talk_as_it_can(self) -> None:
        try:
            self._talk()
        except OddModelError as error:
            if self._generation["chunk"] == 1:
                raise
            self._moves, self._generation["chunk"], self._scored_chunk = [], 1, 1
            self._talk()
            self._notes.append(
                f"Given several tokens at once, the unsplit model {error}. So prompts are read a "
                "token at a time, which is slow."
            )

    def _talk(self) -> None:
        """A prompt, more of it on top of its cache, and a reply."""
        tokens = self._prompt(0, 6 * self._unit - 1)
        found = self._read(0, tokens, 4 * self._unit, first_has_all=True)
        for _ in range(3 * self._unit):
            row = self._next(0)
            found[row.past] = self._make("step", [row])[0, -1]
        try:
            whole = self._logits([Row(0, 0, self._said[0][:-1])], all_logits=True, keeps=False)[0]
        except OddModelError:
            if self._generation["chunk"] > 1:
                raise
            return  # it takes only single tokens
        # Some exports give the last position's alone.
        self._scored_chunk = self._generation["chunk"] if len(whole) > 1 else 1
        places = list(found) if len(whole) > 1 else [-1]
        stepwise = np.stack(list(found.values())[-len(places) :])
        if not self._agree(whole[places], stepwise, self._reordered):
            raise OddModelError("gives other logits on top of its caches than without them")

    def _batch_as_it_can(self) -> None:
        count, notes = len(self._moves), []
        while (batching := self._generation["batching"]) != "none":
            try:
                self._batch()
                break
            except OddModelError as error:
                del self._moves[count:]
                self._generation["batching"] = "none" if batching == "equal" else "equal"
                notes = [(_NO_BATCH if batching == "equal" else _NO_PADDING).format(error)]
        self._notes += notes

    def _batch(self) -> None:
        """Three conversations take steps together, in two orders, and then join at each stage."""
        unit, is_level = self._unit, self._generation["batching"] == "equal"
        lengths = [2 * unit] * 3 if is_level else [unit + 1, 3 * unit + 1, 2 * unit + 1]
        for slot, length in enumerate(lengths):
            self._read(slot, self._prompt(slot + 1, length), length)
        for order in ((0, 1, 2), (2, 0, 1)):
            rows = [self._next(slot) for slot in order]
            alone = np.concatenate([self._logits([row], keeps=False) for row in rows])
            if not self._agree(alone, self._make("batch", rows), self._tolerance):
                raise OddModelError("gives other logits than for each of them alone")
        later = range(1, self._script.stages if self._generation["joins"] is not None else 0)
        for stage in later[: max(0, self._room - max(lengths) - 2)]:
            self._make("joined", [self._next(0), self._next(2)], joined_at=stage)

    def _prompt(self, number: int, length: int) -> list[int]:
        """Each begins as the passage does, since some models need their opening token."""
        first, *rest = self._script.passage.tokens
        start = number * 6 * self._unit
        return [first, *islice(cycle(rest), start, start + length - 1)]

    def _read(
        self, slot: int, tokens: list[int], size: int, first_has_all: bool = False
    ) -> dict[int, Any]:
        """The logits of each chunk's last position."""
        size, found = min(size, self._generation["chunk"]), {}
        for start in range(0, len(tokens), size):
            row = Row(slot, start, tokens[start : start + size])
            logits = self._make("chunk" if start else "prompt", [row], first_has_all and not start)
            found[start + len(row.tokens) - 1] = logits[0, -1].copy()
        return found

    def _next(self, slot: int) -> Row:
        return Row(slot, len(self._said[slot]) - 1, self._said[slot][-1:])

    def _make(
        self, kind: Kind, rows: Sequence[Row], all_logits: bool = False, joined_at: int = 0
    ) -> Any:
        self._progress.update(0, "Generating with the unsplit model")
        logits = self._logits(rows, all_logits)
        np.save(self._script.logits_file(len(self._moves)), logits)
        chose = logits[:, -1].argmax(axis=-1).tolist()
        for row, token in zip(rows, chose, strict=True):
            self._said[row.slot] = [*self._said.get(row.slot, [])[: row.past], *row.tokens, token]
        plain = [(row.slot, row.past, row.tokens) for row in rows]
        self._moves.append(
            Move(kind=kind, rows=plain, all_logits=all_logits, joined_at=joined_at, chose=chose)
        )
        return logits

    def _logits(self, rows: Sequence[Row], all_logits: bool = False, keeps: bool = True) -> Any:
        logits = storable(self._unsplit(rows, all_logits, keeps)[self._generation["logits"]])
        if logits.shape[:2] not in ((len(rows), len(rows[0].tokens)), (len(rows), 1)):
            raise OddModelError(f"gives logits of the shape {logits.shape}")
        if not np.isfinite(logits.max(axis=-1)).all():
            raise OddModelError("gives logits that are not finite")
        return logits if all_logits else logits[:, -1:]

    @staticmethod
    def _agree(expected: Any, actual: Any, tolerance: float) -> bool:
        return compare(expected, actual, tolerance)["passed"]

    def _score(self) -> Scores:
        scores, script = _no_scores(), self._script
        positions = len(script.passage.tokens) - 1 if script.lossy else 0
        for row in script.scored_rows(self._scored_chunk, positions):
            self._progress.update(0.2 + 0.6 * row.past / positions, "Scoring the unsplit model")
            try:
                script.score(scores, row, self._logits([row], all_logits=True))
            except OddModelError:
                break  # at the end of a context that its files do not state
        return scores

    def _keep_boundaries(self) -> None:
        """In a pass of their own, since asking for them loads the model again."""
        self._progress.update(0.8, "Running the unsplit model")
        run = partial(self._model.evaluate, tensors=self._script.tensors)
        self._unsplit = unsplit = FedBack(run, self._wiring)
        for number, move in enumerate(self._moves):
            rows = rows_of(move)
            is_first_join = move["joined_at"] == 1
            alone = [unsplit([row], keeps=False) for row in rows] if is_first_join else []
            values = unsplit(rows, move["all_logits"])
            self._script.boundaries(number).save(values)
            if alone and not self._joins_hold(rows, alone, values):
                self._generation["joins"] = None
                self._notes.append(
                    "What crosses between the stages cannot be joined for several conversations, "
                    "so only the first stage batches those that wait."
                )
            # No run of the unsplit model rounds as rows do that go first alone and then together.
            if move["joined_at"] and (self._is_quantised or self._generation["joins"] is None):
                move["kind"], move["joined_at"] = "batch", 0

    def _joins_hold(self, rows: Sequence[Row], alone: Sequence[Feeds], batch: Feeds) -> bool:
        """The rules come from shapes alone. Joined by them, steps must look like one batch."""
        keys = self._generation["joins"] or {}
        steps = deque(
            Step([row], {key: own[key] for key in keys}, most_rows=len(rows))
            for row, own in zip(rows, alone, strict=True)
        )
        try:
            joined = take_joined(steps, self._generation).tensors
        except ValueError:  # their shapes differ
            return False
        pairs = ((storable(batch[key]), storable(joined[key])) for key in keys)
        return all(self._agree(*pair, self._reordered) for pair in pairs)


def cannot_generate(cause: str) -> str:
    return f"{cause}. So this bundle does not generate, and is verified on single calls."


def _no_scores() -> Scores:
    return Scores(tops=[], losses=[])
