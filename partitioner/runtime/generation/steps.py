"""A step: what passes from stage to stage while a language model generates.

It says where each conversation stands, so a stage keeps nothing but its caches, and goes back in a
conversation just by being told an earlier place.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..arrays import Feeds
from ..transfer import joined

# The optional input of the stage that has the head: the first position whose logits it computes.
FIRST_LOGITS = "stagecut.first_logits"
# Where neither the model nor its user states one.
USUAL_CONTEXT = 2048


@dataclass
class Row:
    """The next `tokens` of the conversation in `slot`, which follow `past` earlier ones.

    With a `choice`, which is a temperature, a top-p and a seed, the step answers with a `token`.
    Each stage adds its time to `seconds`.
    """

    slot: int
    past: int
    tokens: list[int]
    choice: tuple[float, float, int] | None = None
    token: int | None = None
    seconds: list[float] = field(default_factory=list)


@dataclass
class Step:
    """Several rows have one token each. A stage may join steps up to `most_rows`.

    With `all_logits`, those of every position come back among the `tensors`. A step that
    `is_lost` has failed only because a stage no longer has its caches.
    """

    rows: list[Row]
    tensors: Feeds = field(default_factory=dict)
    most_rows: int = 1
    all_logits: bool = False
    failure: str | None = None
    is_lost: bool = False

    def to_message(self) -> tuple[Any, list[Any]]:
        """A header that JSON holds, and arrays."""
        rows = [vars(row) for row in self.rows]
        header = {**vars(self), "rows": rows, "tensors": list(self.tensors)}
        return header, list(self.tensors.values())

    @classmethod
    def from_message(cls, header: Any, arrays: Sequence[Any]) -> "Step":
        rows = [Row(**row) for row in header["rows"]]
        tensors = dict(zip(header["tensors"], arrays, strict=True))
        return cls(**{**header, "rows": rows, "tensors": tensors})


def model_inputs(
    manifest: Mapping[str, Any], rows: Sequence[Row], all_logits: bool = True
) -> Feeds:
    """All of the model's inputs but its state."""
    generation, new = manifest["generation"], len(rows[0].tokens)
    pasts = np.array([[row.past] for row in rows])
    longest = int(pasts.max())
    feeds = {}
    for port in manifest["inputs"]:
        value: Any
        match generation["inputs"].get(port["id"]):
            case "tokens":
                value = [row.tokens for row in rows]
            case "mask" if generation["batching"] == "left":
                value = np.arange(longest + new) >= longest - pasts
            case "mask":
                value = np.arange(longest + new) < pasts + new
            case "positions":
                value = pasts + np.arange(new)
            case "places":
                value = longest + np.arange(new)
            case "types":
                value = np.zeros((len(rows), new))
            case "has_past":
                value = np.full(port["example"], longest > 0)
            case "logits_kept":
                value = np.full(port["example"], new if all_logits else 1)
            case _:
                continue
        feeds[port["id"]] = np.asarray(value, port["dtype"])
    return feeds


def read_after(manifest: Mapping[str, Any], index: int) -> set[str]:
    """The tensors that a step still needs once it has left this stage."""
    return {key for later in manifest["stages"][index + 1 :] for key in later["inputs"]}


def take_joined(
    waiting: deque[Step], generation: Mapping[str, Any], busy: Collection[int] = ()
) -> Step:
    """Remove the first step, and others that can be computed with it and have no `busy` slot."""
    group = [waiting.popleft()]
    if not (waiting and _can_join(group[0], generation)):
        return group[0]
    rows, passed = list(group[0].rows), set(busy)
    for _ in range(len(waiting)):
        step = waiting.popleft()
        # A conversation's steps keep their order.
        is_free = not any(r.slot in passed or r.slot == o.slot for r in step.rows for o in rows)
        fits = len(rows) + len(step.rows) <= step.most_rows
        is_level = generation["batching"] != "equal" or step.rows[0].past == rows[0].past
        if is_free and fits and is_level and _can_join(step, generation):
            group.append(step)
            rows += step.rows
        else:
            passed.update(row.slot for row in step.rows)
            waiting.append(step)
    return group[0] if len(group) == 1 else _join(group, generation["joins"])


def _can_join(step: Step, generation: Mapping[str, Any]) -> bool:
    if step.failure or step.all_logits or generation["batching"] == "none":
        return False
    return len(step.rows[0].tokens) == 1 and not (step.tensors and generation["joins"] is None)


def _join(steps: Sequence[Step], rules: Mapping[str, str]) -> Step:
    """Rows go by their slots, so that the same conversations always lie in the same order."""
    rows = [row for step in steps for row in step.rows]
    order = sorted(range(len(rows)), key=lambda place: rows[place].slot)
    tensors = {}
    for key in steps[0].tensors:
        parts = [step.tensors[key] for step in steps]
        is_shared = rules[key] == "largest"
        tensors[key] = np.asarray(np.max(parts, 0)) if is_shared else joined(parts, order)
    return Step([rows[place] for place in order], tensors, steps[-1].most_rows)
