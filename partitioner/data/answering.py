"""A bundle's answers to a request, and the unsplit model's. This runs in child processes."""

import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from partitioner.data.requests import opened_request
from partitioner.execution.bundle.inference import blaming, failing_as, run_stages
from partitioner.execution.bundle.manifest import Manifest
from partitioner.formats.base import Source
from partitioner.formats.opening import open_model
from partitioner.progress import Progress
from partitioner.runtime.answers import accuracy, answer, rank_classes
from partitioner.runtime.arrays import Feeds, save_arrays
from partitioner.runtime.engines import engine_class
from partitioner.runtime.feeding import Feeder, Request, count_rows
from partitioner.runtime.pipeline import Pipeline, feeder_of
from partitioner.runtime.state import Carried, without_state

_MOST_TIMED_CALLS, _TIMING_SECONDS = 20, 1.0


class Prediction(TypedDict):
    label: str
    score: float


class Answers(TypedDict):
    """`predictions` has each sample's best classes. `accuracy` takes labels for all of them."""

    predictions: NotRequired[list[list[Prediction]]]
    accuracy: NotRequired[float]


class StageTime(TypedDict):
    """The median of `calls`, each with `batch_size` samples, after a first one."""

    target: str
    time_ms: float
    calls: int
    batch_size: int


@dataclass(frozen=True)
class Question:
    """The outputs are written to `out`."""

    folder: Path
    manifest: Manifest
    given: Any
    top: int
    limit: int | None
    out: Path

    def opened(self, feeder: Feeder, progress: Progress) -> AbstractContextManager[Request]:
        classes = without_state(self.manifest, "outputs")[0].get("classes", ())
        return opened_request(self.given, feeder, classes, progress, self.limit)


def answer_with_bundle(
    progress: Progress, question: Question, modules: Sequence[str], is_timed: bool
) -> tuple[list[str], Answers, list[StageTime]]:
    """Also gives the samples' names."""
    feeder = feeder_of(question.folder, question.manifest, progress.notice)
    with question.opened(feeder, progress) as request:
        progress.update(0, "Loading the stages")
        pipeline = Pipeline(question.folder, partial(engine_class, modules=modules))
        answers = _answers(progress, question, request, partial(run_stages, pipeline))
        times = _time_stages(pipeline, next(request.batches())[0]) if is_timed else []
    return list(request.names), answers, times


def answer_unsplit(progress: Progress, question: Question, source: Source) -> tuple[Answers, str]:
    """It is fed as the bundle is. Also says what was run."""
    progress.update(0, "Opening the unsplit model")
    model = open_model(source)

    def run(feeds: Feeds) -> Feeds:
        with failing_as("model_failed", "The unsplit model fails", "Check the inputs."):
            return dict(model.run_original(feeds))

    feeder = feeder_of(question.folder, question.manifest, lambda _: None)
    with question.opened(feeder, Progress()) as request:
        return _answers(progress, question, request, run), model.reference


def _answers(
    progress: Progress, question: Question, request: Request, run: Callable[[Feeds], Feeds]
) -> Answers:
    ports, count, done = question.manifest["outputs"], len(request.names), 0
    state, first = Carried(question.manifest), without_state(question.manifest, "outputs")[0]

    def outputs(feeds: Feeds) -> Feeds:
        nonlocal done
        progress.check()
        progress.update(done / max(1, count), f"Answering {count:,} samples")
        done += request.batch_size or count
        values = state.call(run, feeds)
        return {port["name"]: values[port["id"]] for port in ports if port["id"] in values}

    results = answer(request, outputs, ports)
    save_arrays(question.out, results)
    ranking = rank_classes(first, results[first["name"]], request, question.top)
    answers = Answers()
    if ranking:
        answers["predictions"] = [
            [{"label": label, "score": score} for label, score in best] for best in ranking
        ]
    if (right := accuracy(first, ranking, request.labels)) is not None:
        answers["accuracy"] = right
    return answers


def _time_stages(pipeline: Pipeline, feeds: Feeds) -> list[StageTime]:
    stages, values = pipeline.manifest["stages"], feeds | pipeline.state.missing_from(feeds)
    laps: list[list[float]] = [[] for _ in stages]
    end = time.monotonic() + _TIMING_SECONDS
    while len(laps[0]) < 2 or (len(laps[0]) <= _MOST_TIMED_CALLS and time.monotonic() < end):
        for index, stage in enumerate(stages):
            started = time.perf_counter()
            with blaming(index, stage["target"]):
                pipeline.run_stage(index, values)
            laps[index].append(time.perf_counter() - started)
    size = count_rows(without_state(pipeline.manifest, "inputs"), values)
    return [
        {
            "target": stage["target"],
            "time_ms": 1e3 * statistics.median(seconds[1:]),
            "calls": len(seconds) - 1,
            "batch_size": size,
        }
        for stage, seconds in zip(stages, laps, strict=True)
    ]
