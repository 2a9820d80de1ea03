"""Compares saved stages with the unsplit model, in a child process that has never seen it."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from partitioner.errors import summarise
from partitioner.execution.bundle.accuracy import Accuracy, Exam, compare_answers
from partitioner.execution.bundle.compare import (
    FLOAT32_TOLERANCE,
    OTHER_GAPS,
    Comparison,
    compare,
    worst,
)
from partitioner.execution.bundle.decoding.proof import GenerationProof
from partitioner.execution.bundle.decoding.replay import Replay
from partitioner.execution.bundle.decoding.script import Recording, Script
from partitioner.execution.bundle.manifest import SAMPLE_NAME
from partitioner.execution.bundle.transfers import Sizes, measure
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.bundle.turns import PipelineInTurns
from partitioner.execution.bundle.verification import ComparedTensor
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, save_arrays, storable
from partitioner.runtime.engines import engine_class
from partitioner.runtime.pipeline import Pipeline
from partitioner.runtime.transfer import received


class Checked(TypedDict):
    """`example_failure` says why none of the examples could be saved."""

    tensors: list[ComparedTensor]
    accuracy: Accuracy | None
    generation: GenerationProof | None
    example_failure: str | None
    sizes: dict[str, Sizes]


def check_bundle(
    progress: Progress,
    folder: Path,
    twins: Path | None,
    drawn: Sequence[str],
    trials: Sequence[Trial],
    tolerances: Mapping[int, float],
    is_real: bool,
    exam: tuple[Exam, Path] | None,
    examples: Sequence[Feeds],
    modules: Sequence[str],
    frugal: Collection[str],
    conversations: tuple[Script, Recording] | None,
) -> Checked:
    """Chain the saved stages, and compare every tensor that leaves one.

    `twins` holds the stages that stand in for random ones, and take the tensors `drawn`.
    `tolerances` has the index of each stage that is compared. `exam` comes with the file of the
    unsplit model's answers. Each stage holds the `conversations` while it is loaded.
    """
    progress.update(0, "Loading the saved stages in a fresh process")
    engines = partial(engine_class, modules=modules)
    shipped = PipelineInTurns(folder, engines, frugal)
    compared = PipelineInTurns(twins, engines, frugal, list(tolerances)) if twins else shipped
    stages = zip(tolerances, compared.manifest["stages"], strict=True)
    stage_of = {key: index for index, stage in stages for key in stage["outputs"]}
    results: dict[str, list[Comparison]] = {key: [] for key in stage_of}
    outputs = [port["id"] for port in shipped.manifest["outputs"]]
    state = {entry["output"] for entry in shipped.manifest.get("state", ())}
    answer = next(key for key in outputs if key not in state)
    replay = Replay(shipped.manifest, *conversations) if conversations else None
    varied, accuracy, calls = set(), None, len(trials) * len(tolerances)
    sizes: dict[str, Sizes] = {}
    following = {number for number, trial in enumerate(trials) if trial.carries}
    batches = [{**trial.feeds, **{key: trial.expected(key) for key in drawn}} for trial in trials]
    share = (1 if replay else 0.5) / max(1, calls)
    for done, (stage, number, values) in enumerate(compared.stage_by_stage(batches, following)):
        progress.update(done * share, f"Comparing stage {stage + 1} with the unsplit model")
        if number == 0 and not twins:
            sizes |= measure(shipped.manifest, stage, values, trials[0].feeds)
        for key in (key for key in stage_of if stage_of[key] == stage):
            expected, dtype = (
                trials[number].expected(key),
                compared.manifest["tensors"][key]["dtype"],
            )
            actual = storable(received(values[key], dtype))
            result = compare(expected, actual, tolerances[stage], is_real)
            if number in following and "problem" in result:
                result["problem"] += " at a later call, with the state carried"
            results[key].append(result)
            if _varies(expected):
                varied.add(key)
            has_classes = expected.ndim > 1 and expected.shape[-1] > 1 and expected.size
            is_answer = number == 0 and key == answer and not replay
            if is_answer and has_classes and tolerances[stage] > FLOAT32_TOLERANCE:
                accuracy = compare_answers(expected.argmax(axis=-1), actual.argmax(axis=-1))
        if replay and number == len(trials) - 1 and not _has_overflowed(results):
            with progress.span(done * share, (done + 1) * share):
                limit = tolerances[stage]
                for key, result in replay.through(progress, stage, shipped.engine(stage), limit):
                    results[key].append(result)
    if twins:
        compared.unload()
        for stage, _, values in shipped.stage_by_stage([trials[-1].feeds]):
            sizes |= measure(shipped.manifest, stage, values, trials[-1].feeds)
    if exam:
        port = shipped.manifest["outputs"][outputs.index(answer)]
        with progress.span(0.5, 1):
            answers = exam[0].top_answers(progress, port, partial(shipped.answers, key=port["id"]))
        accuracy = compare_answers(np.load(exam[1]), answers, exam[0])
    tensors: list[ComparedTensor] = [
        {
            "id": key,
            "stage": stage,
            "role": "state" if key in state else "output" if key in outputs else "boundary",
            "tolerance": tolerances[stage],
            "varies": key in varied,
            **worst(results[key]),
        }
        for key, stage in stage_of.items()
    ]
    return {
        "tensors": tensors,
        "accuracy": accuracy,
        "generation": replay.proof() if replay else None,
        "example_failure": _save_example(shipped, examples, folder / SAMPLE_NAME),
        "sizes": sizes,
    }


def _save_example(pipeline: Pipeline, examples: Sequence[Feeds], path: Path) -> str | None:
    """Keep the first that runs as the bundle's script will run it. Else say why none does."""
    failure = None
    for example in examples:
        ports = pipeline.manifest["inputs"]
        save_arrays(path, {port["name"]: example[port["id"]] for port in ports})
        try:
            with np.load(path) as saved:
                pipeline(saved)
        except (RuntimeError, ValueError) as error:
            failure = summarise(error, 200)
            path.unlink()
        else:
            return None
    return failure


def _has_overflowed(results: Mapping[str, list[Comparison]]) -> bool:
    """No token could then be chosen, and that failure would hide its cause."""
    problems = (result.get("problem", "") for each in results.values() for result in each)
    return any(problem.startswith(OTHER_GAPS) for problem in problems)


def _varies(expected: Any) -> bool:
    """Whether the samples of a batch differ by more than the comparison would forgive."""
    if expected.dtype.kind != "f" or expected.ndim < 2 or len(expected) < 2 or not expected.size:
        return True
    if not np.isfinite(expected).all():
        expected = np.nan_to_num(expected, posinf=0, neginf=0)
    largest = max(expected.max(), -expected.min())
    return bool(np.ptp(expected, axis=0).max() > FLOAT32_TOLERANCE * largest)
