"""What the two sides of a language model's verification share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from partitioner.execution.bundle.decoding.passage import Passage
from partitioner.execution.bundle.decoding.plain import empty_caches
from partitioner.execution.bundle.manifest import Wiring
from partitioner.execution.bundle.state import Generation
from partitioner.execution.bundle.trials import Trial
from partitioner.runtime.arrays import storable
from partitioner.runtime.generation.steps import Row, model_inputs

_GREEDY = (0.0, 1.0, 0)
# Positions whose logits are held at a time. Each has up to a megabyte.
_SCORED_AT_ONCE = 32

Kind = Literal["prompt", "chunk", "step", "batch", "joined"]


class Move(TypedDict):
    """A step: each row's slot, past and new tokens, and the token that the unsplit model `chose`.

    The rows of a "joined" one pass the stages before `joined_at` one by one.
    """

    kind: Kind
    rows: list[tuple[int, int, list[int]]]
    all_logits: bool
    joined_at: int
    chose: list[int]


class Scores(TypedDict):
    """For each position of a text: the top token, and the negative log of the true one's chance."""

    tops: list[int]
    losses: list[float]


class Recording(TypedDict):
    """`generation` is as far as the unsplit model goes along with it, and `notes` say why."""

    generation: Generation | None
    moves: list[Move]
    scored_chunk: int
    scores: Scores
    notes: list[str]


@dataclass(frozen=True)
class Script:
    """`tensors` are all that leave one of the `stages`. With `lossy` choices, the text is scored.

    The unsplit model's values lie in `folder`.
    """

    wiring: Wiring
    passage: Passage
    tensors: tuple[str, ...]
    stages: int
    lossy: tuple[str, ...]
    folder: Path

    def logits_file(self, number: int) -> Path:
        return self.folder / f"logits_{number}.npy"

    def boundaries(self, number: int) -> Trial:
        apart = {self.wiring["generation"]["logits"], *(e["output"] for e in self.wiring["state"])}
        inner = tuple(key for key in self.tensors if key not in apart)
        return Trial({}, self.folder / f"move_{number}.npz", inner)

    def plain_trial(self, recording: Recording) -> Trial:
        """The first prompt, as a program sends it that feeds the caches itself."""
        feeds = empty_caches(self.wiring) | model_inputs(
            self.wiring, rows_of(recording["moves"][0])
        )
        return Trial(feeds, self.folder / "plain.npz", self.tensors)

    def scored_rows(self, chunk: int, positions: int) -> list[Row]:
        size, tokens = min(chunk, _SCORED_AT_ONCE), list(self.passage.tokens[:positions])
        return [Row(0, start, tokens[start : start + size]) for start in range(0, positions, size)]

    def score(self, scores: Scores, row: Row, logits: Any) -> None:
        """Add those of one of the `scored_rows`."""
        targets = self.passage.tokens[row.past + 1 : row.past + 1 + len(row.tokens)]
        for position, target in zip(storable(logits)[0], targets, strict=True):
            with np.errstate(invalid="ignore"):
                shifted = position.astype("float64") - float(position.max())
            scores["tops"].append(int(position.argmax()))
            scores["losses"].append(float(np.log(np.exp(shifted).sum()) - shifted[target]))


def rows_of(move: Move) -> list[Row]:
    return [Row(slot, past, tokens, _GREEDY) for slot, past, tokens in move["rows"]]
