"""Takes the recorded steps through the runtime's own stages, one stage at a time."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from partitioner.execution.bundle.compare import ROOT_MEAN_SQUARE, Comparison, compare, measure_for
from partitioner.execution.bundle.decoding.proof import GenerationProof, Quality
from partitioner.execution.bundle.decoding.script import (
    Kind,
    Move,
    Recording,
    Scores,
    Script,
    rows_of,
)
from partitioner.execution.bundle.inference import blaming
from partitioner.execution.bundle.manifest import Wiring
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, storable
from partitioner.runtime.generation.stage import Stage
from partitioner.runtime.generation.steps import USUAL_CONTEXT, Row, Step, take_joined
from partitioner.runtime.transfer import received

_PLACES: dict[Kind, str] = {
    "prompt": "in a prompt",
    "chunk": "in a chunk on top of a cache",
    "step": "at a later step",
    "batch": "in a batch of conversations",
    "joined": "in steps that a later stage has joined",
}
# Past this, a perplexity is no float.
_LARGEST_LOSS = 700


class _Pair(NamedTuple):
    """Logits that `stray` have led to another token, in no tie."""

    key: str
    expected: Any
    actual: Any
    place: str
    strays: bool = False


class Replay:
    """Each step is fed the unsplit model's tokens. If it chooses the same, so would a whole run."""

    def __init__(self, manifest: Wiring, script: Script, recording: Recording) -> None:
        self._manifest, self._script, self._recording = manifest, script, recording
        self._generation, self._moves = manifest["generation"], recording["moves"]
        self._steps = [_steps_of(move) for move in self._moves]
        scored = script.scored_rows(recording["scored_chunk"], len(recording["scores"]["tops"]))
        self._scored = [Step([row], all_logits=True) for row in scored]
        self._scores, self._choices = Scores(tops=[], losses=[]), Counter[str]()

    def through(
        self, progress: Progress, index: int, engine: Any, tolerance: float
    ) -> Iterator[tuple[str, Comparison]]:
        """The comparisons of each tensor that leaves this stage."""
        context = self._generation["most_context"] or USUAL_CONTEXT
        stage = Stage(engine, self._manifest, index, context, self._batch_size)
        name, pairs = self._generation["logits"], self._pairs(stage, index, tolerance)
        for pair in _pooled(pairs) if measure_for(tolerance) == ROOT_MEAN_SQUARE else pairs:
            result = compare(pair.expected, pair.actual, tolerance, is_real=True)
            if result["passed"] and pair.strays and not self._script.lossy:
                result |= {"passed": False, "problem": "leads to another greedy token"}
            if "problem" in result:
                result["problem"] += f" {pair.place}"
            yield pair.key, result
        for done, step in enumerate(self._scored):
            progress.update(done / len(self._scored), f"Scoring stage {index + 1}")
            if (logits := self._run(stage, index, step).get(name)) is not None:
                self._script.score(self._scores, step.rows[0], logits)
                if not np.isfinite(logits.max(axis=-1)).all():
                    yield name, _not_finite(tolerance)

    def _pairs(self, stage: Stage, index: int, tolerance: float) -> Iterator[_Pair]:
        for number, (move, steps) in enumerate(zip(self._moves, self._steps, strict=True)):
            if index == move["joined_at"]:
                steps[:] = [take_joined(deque(steps), self._generation)]
            outputs = [self._run(stage, index, step) for step in steps]
            for key, value in outputs[0].items() if len(steps) == 1 else ():
                dtype = self._manifest["tensors"][key]["dtype"]
                actual, choices = storable(received(value, dtype)), []
                if key == self._generation["logits"]:
                    expected = np.load(self._script.logits_file(number))
                    actual = actual if move["all_logits"] else actual[:, -1:]
                    rows = zip(steps[0].rows, move["chose"], expected[:, -1], strict=True)
                    choices = [_choice(*row, tolerance) for row in rows]
                    self._choices.update(choices)
                else:
                    expected = self._script.boundaries(number).expected(key)
                    if not move["all_logits"] and actual.ndim == 3 and actual.shape[1] == 1:
                        expected = expected[:, -1:]  # it lies past the head
                yield _Pair(key, expected, actual, _PLACES[move["kind"]], "other" in choices)

    def _run(self, stage: Stage, index: int, step: Step) -> Feeds:
        stages = self._manifest["stages"]
        with blaming(index, stages[index]["target"]):
            outputs = stage.compute(step)
        if index == len(stages) - 1:
            step.tensors = {}
        return outputs

    @property
    def _batch_size(self) -> int:
        return max(len(move["rows"]) for move in self._moves)

    def proof(self) -> GenerationProof:
        kinds, is_exact = Counter(move["kind"] for move in self._moves), not self._script.lossy
        return {
            "text": self._script.passage.origin,
            "later_steps": kinds["step"],
            "batch_size": self._batch_size,
            "joined_steps": kinds["joined"],
            "tokens": self._choices.total(),
            "same_tokens": self._choices["same"],
            "near_ties": self._choices["tie"] if is_exact else 0,
            "lossy": list(self._script.lossy),
            "quality": self._quality() if self._scores["tops"] and not is_exact else None,
        }

    def _quality(self) -> Quality:
        passage, unsplit, split = self._script.passage, self._recording["scores"], self._scores
        count, losses = len(split["tops"]), [fmean(side["losses"]) for side in (unsplit, split)]
        quality: Quality = {
            "tokens": count,
            "is_cut": passage.is_cut or count < len(passage.tokens) - 1,
            "agreement": float(np.mean(np.equal(unsplit["tops"], split["tops"]))),
            "perplexity": None,
        }
        if passage.origin != "seeded" and all(loss < _LARGEST_LOSS for loss in losses):
            before, after = map(math.exp, losses)
            quality["perplexity"] = {
                "unsplit": before,
                "split": after,
                "change": after / before - 1,
            }
        return quality


def _pooled(pairs: Iterable[_Pair]) -> Iterator[_Pair]:
    """A root mean square is over many samples: here all prompts, and all steps of one token.

    One position is too few. In 4 bits its logits may all move together, by more than their spread.
    """
    pools: dict[tuple[str, str], list[_Pair]] = {}
    for pair in pairs:
        if pair.expected.dtype.kind != "f" or pair.expected.shape != pair.actual.shape:
            yield pair
            continue
        is_prompt = pair.place in (_PLACES["prompt"], _PLACES["chunk"])
        place = "in the prompts" if is_prompt else "over the later steps"
        pools.setdefault((pair.key, place), []).append(pair)
    for (key, place), pool in pools.items():
        expected = np.concatenate([pair.expected.ravel() for pair in pool])
        yield _Pair(key, expected, np.concatenate([pair.actual.ravel() for pair in pool]), place)


def _steps_of(move: Move) -> list[Step]:
    rows = rows_of(move)
    groups = [[row] for row in rows] if move["joined_at"] else [rows]
    return [Step(group, most_rows=len(rows), all_logits=move["all_logits"]) for group in groups]


def _choice(row: Row, token: int, logits: Any, tolerance: float) -> str:
    """In a tie, the unsplit model's own logits for the two tokens lie within the tolerance."""
    assert row.token is not None
    if row.token == token:
        return "same"
    scale = float(np.abs(logits[np.isfinite(logits)]).max())
    return (
        "tie" if float(logits[token]) - float(logits[row.token]) <= tolerance * scale else "other"
    )


def _not_finite(tolerance: float) -> Comparison:
    result = compare(np.zeros(1), np.full(1, np.nan), tolerance)
    return {**result, "problem": "is not finite further on in the text"}
