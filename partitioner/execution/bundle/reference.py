"""Records what the unsplit model gives. This runs in a child process."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from partitioner.errors import StagecutError
from partitioner.execution.bundle.accuracy import Exam
from partitioner.execution.bundle.decoding.recording import Recorder
from partitioner.execution.bundle.decoding.script import Recording, Script
from partitioner.execution.bundle.inference import failing_as
from partitioner.execution.bundle.noise import noisy_tensors
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.reuse import digests
from partitioner.formats.base import OpenModel
from partitioner.graph.fitting import FedPort
from partitioner.graph.graph import Graph
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, as_dtype


class Recorded(TypedDict):
    """`reference` is what ran, in words."""

    reference: str
    recording: Recording | None


@dataclass(frozen=True)
class Reference:
    """Fills the files of the `trials`.

    `exam` comes with the output that answers it, and the file for the unsplit model's answers.
    A language model also follows a `script`. Trials that `are_stand_ins` run only if it cannot.
    What the untouched file gives does not depend on the splits, so it also goes into the folder
    `untouched`. It is there already if it is `known` what ran to give it.
    """

    trials: Sequence[Trial]
    exam: tuple[Exam, FedPort, Path] | None = None
    script: Script | None = None
    are_stand_ins: bool = False
    untouched: Path | None = None
    known: str | None = None

    def run(self, progress: Progress, model: OpenModel) -> Recorded:
        script, trials = self.script, self.trials
        recording = Recorder(progress, model, script).record() if script else None
        if script and recording and recording["generation"]:
            trials = [script.plain_trial(recording), *(() if self.are_stand_ins else trials)]
        with progress.span(1 if script else 0, 1):
            for number in range(len(trials)):
                progress.update(0, "Running the unsplit model")
                self._record(model, trials, number)
            if self.exam and not self.known:
                _examine(progress, model, *self.exam)
        reference = self.known or (model.reference if trials else "")
        return {"reference": reference, "recording": recording}

    def _record(self, model: OpenModel, trials: Sequence[Trial], number: int) -> None:
        trial = trials[number]
        if trial.carries:
            if not (last := trials[number - 1]).path.exists():
                return
            state = {
                fed: as_dtype(last.expected(given), model.graph.tensors[fed].dtype)
                for fed, given in trial.carries
            }
            trial = replace(trial, feeds=trial.feeds | state)
        try:
            # Outputs come from the untouched file, except where that draws other noise.
            with running_unsplit():
                outputs = self._outputs(model, trial.feeds, number)
                noisy = noisy_tensors(model.graph)
                exact = {key: value for key, value in outputs.items() if key not in noisy}
                is_all = exact.keys() >= set(trial.tensors)
                inner = {} if is_all else model.evaluate(trial.feeds, trial.tensors)
            trial.save({**inner, **exact})
        except StagecutError:
            if not trial.optional:
                raise

    def _outputs(self, model: OpenModel, feeds: Feeds, number: int) -> Feeds:
        if self.untouched is None:
            return dict(model.run_original(feeds))
        stored = Trial(feeds, self.untouched / f"{number}.npz", _output_tensors(model.graph))
        if stored.path.exists():
            return {key: stored.expected(key) for key in stored.tensors}
        stored.save(outputs := dict(model.run_original(feeds)))
        return outputs


@dataclass(frozen=True)
class Glimpse:
    """Fills the file of a trial that nothing is compared with."""

    trial: Trial

    def run(self, _: Progress, model: OpenModel) -> None:
        with running_unsplit():
            values = model.evaluate(self.trial.feeds, self.trial.tensors)
        self.trial.save(dict(values))


def _output_tensors(graph: Graph) -> tuple[str, ...]:
    return tuple(port.tensor for port in graph.outputs)


def _examine(progress: Progress, model: OpenModel, exam: Exam, port: FedPort, path: Path) -> None:
    def run(batches: Iterator[Feeds]) -> Iterator[Any]:
        return (model.run_original(feeds)[port["id"]] for feeds in batches)

    with running_unsplit():
        answers = exam.top_answers(progress, port, run)
    np.save(path, answers)


def exam_digest(progress: Progress, exam: Exam) -> str:
    """In a child too, since taking a batch may decode a user's pictures."""
    batches = []
    for feeds, _, _ in exam.request.batches():
        batches.append(digests.of_value(feeds))
        progress.check()
    return digests.of_value((batches, exam.labels.shape))


def running_unsplit() -> AbstractContextManager[None]:
    remedy = "Give sample inputs (`inputs`) or input shapes that it accepts."
    return failing_as("model_failed", "The unsplit model fails on the sample inputs", remedy)
