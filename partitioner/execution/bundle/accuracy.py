"""How often the unsplit model and the bundle give the right class, and the same one."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from partitioner.graph.fitting import FedPort, describe_answer
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.runtime.answers import class_scores
from partitioner.runtime.arrays import Feeds, storable
from partitioner.runtime.feeding import Request


class Accuracy(TypedDict):
    """Of top answers. `unsplit` and `split` take labels, and `basis` says of which samples.

    `lossy` lists the plan's choices that can change an answer.
    """

    samples: int
    agreement: float
    unsplit: float | None
    split: float | None
    # The first release stored none of these.
    basis: NotRequired[str]
    lossy: NotRequired[list[str]]


@dataclass(frozen=True)
class Exam:
    """Labelled samples, which pass through the model a batch at a time."""

    request: Request
    labels: Any
    basis: str

    def top_answers(
        self, progress: Progress, port: FedPort, run: Callable[[Iterator[Feeds]], Iterator[Any]]
    ) -> Any:
        """`run` gives the model's first output, which `port` describes, for each batch."""
        count, tops = len(self.labels), []
        for output in map(storable, run(feeds for feeds, _, _ in self.request.batches())):
            scores = class_scores(port, output, len(output))
            tops.append((output if scores is None else scores).argmax(axis=-1))
            progress.check()
            done = min(1, len(tops) * len(output) / count)
            progress.update(done, f"Scoring {count:,} labelled samples")
        # The last batch may have been filled up.
        return np.concatenate(tops)[:count].reshape(self.labels.shape)


def compare_answers(unsplit: Any, split: Any, exam: Exam | None = None) -> Accuracy:
    accuracy: Accuracy = {
        "samples": len(unsplit),
        "agreement": float(np.mean(unsplit == split)),
        "unsplit": None,
        "split": None,
    }
    if exam:
        accuracy["unsplit"] = float(np.mean(unsplit == exam.labels))
        accuracy["split"] = float(np.mean(split == exam.labels))
        accuracy["basis"] = exam.basis
    return accuracy


def gives_classes(graph: Graph) -> bool:
    """Which of an encoder's features or of a picture's pixels is largest says nothing."""
    port = describe_answer(graph)
    if "scores" in port or "logit" in (name := port["name"].lower()):
        return True
    return len(port["shape"] or ()) == 2 and not re.search("hidden|embed|pooler|feature", name)


def lossy_choices(stages: Sequence[WiredStage]) -> Iterator[str]:
    for stage in stages:
        if (precision := runtimes.get(stage.runtime).precision) != "float32":
            yield f"{precision} in stage {stage.index + 1}"
        if stage.codings:
            yield f"{stage.transfer} transfer after stage {stage.index + 1}"
