"""Cuts a model and writes its stage files. This runs in a child process."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol, TypedDict, cast, runtime_checkable

import numpy as np

from partitioner.errors import StagecutError
from partitioner.execution.bundle.accuracy import Exam
from partitioner.execution.bundle.coding import add_codings
from partitioner.execution.bundle.decoding.recording import Recorder
from partitioner.execution.bundle.decoding.script import Recording, Script
from partitioner.execution.bundle.inference import failing_as
from partitioner.execution.bundle.manifest import StageEntry, sha256_of
from partitioner.execution.bundle.noise import noisy_tensors
from partitioner.execution.bundle.trials import Trial
from partitioner.formats.base import OpenModel, Source
from partitioner.formats.opening import open_model
from partitioner.graph.fitting import FedPort
from partitioner.graph.graph import Graph
from partitioner.plan import runtimes
from partitioner.plan.machine import THIS_MACHINE, MachineDict
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds, as_dtype
from partitioner.targets.exported import Batch, Exported


class Cut(TypedDict):
    """Each stage's entry and notes. `reference` is what the trials ran, and `frugal` names the
    files that may be verified with that option."""

    entries: list[StageEntry]
    notes: list[list[str]]
    reference: str
    frugal: list[str]
    recording: Recording | None


@runtime_checkable
class _Releasing(Protocol):
    def release(self) -> None:
        """Drop what running the unsplit model has loaded."""


def export_stages(
    progress: Progress,
    source: Source,
    stages: Mapping[WiredStage, Path],
    trials: Sequence[Trial],
    calibration: Feeds,
    exam: tuple[Exam, FedPort, Path] | None = None,
    script: Script | None = None,
    are_stand_ins: bool = False,
) -> Cut:
    """Write each stage into its folder, and for each trial what the unsplit model gives.

    `exam` comes with the output that answers it, and the file for the unsplit model's answers.
    A language model also follows a `script`. Trials that `are_stand_ins` run only if it cannot.
    The unsplit model runs first, so that it is never in memory together with a stage.
    """
    progress.update(0, "Opening the model")
    model = open_model(source)
    sampled = [stage for stage in stages if _takes_samples(model.graph, stage)]
    needed = dict.fromkeys(tensor for stage in sampled for tensor in stage.inputs)
    is_untried = not (trials or script)
    # Without trials, the one batch shows which tensors bear their coding.
    needed |= dict.fromkeys(key for stage in stages for key in stage.codings if is_untried)
    unknown = [tensor for tensor in needed if tensor not in calibration]
    with _running_unsplit():
        seen = {**calibration, **(model.evaluate(calibration, unknown) if unknown else {})}
    with progress.span(0.15, 0.4):
        recording = Recorder(progress, model, script).record() if script else None
        if script and recording and recording["generation"]:
            trials = [script.plain_trial(recording), *(() if are_stand_ins else trials)]
    with progress.span(0.4 if script else 0.15, 0.4):
        _record_unsplit(progress, model, trials, exam)
    reference = model.reference if trials else ""
    cut = Cut(entries=[], notes=[], reference=reference, frugal=[], recording=recording)
    if isinstance(model, _Releasing):
        model.release()

    def samples(key: str) -> Iterator[Any]:
        yield from [seen[key]] if key in seen else ()
        yield from (t.expected(key) for t in trials if key in t.tensors and t.path.exists())

    for done, (stage, folder) in enumerate(stages.items()):
        message = f"Writing stage {stage.index + 1} for {runtimes.get(stage.runtime).label}"
        progress.update(0.4 + 0.6 * done / len(stages), message)
        ranges = [seen[tensor] for tensor in stage.inputs] if stage in sampled else []
        stem = folder / f"stage_{stage.index + 1}"
        exported, runs_frugally = _export(model, stage, stem, ranges)
        cut["notes"].append([f"Stage {stage.index + 1}: {note}" for note in exported.notes])
        cut["entries"].append(entry := _describe(stage, exported))
        add_codings(entry, model.graph, stage, samples)
        if runs_frugally:
            cut["frugal"].append(exported.path.name)
    return cut


def _takes_samples(graph: Graph, stage: WiredStage) -> bool:
    runtime = runtimes.get(stage.runtime)
    return runtime.emulated or runtime.calibrates(graph, stage.nodes)


def _record_unsplit(
    progress: Progress,
    model: OpenModel,
    trials: Sequence[Trial],
    exam: tuple[Exam, FedPort, Path] | None,
) -> None:
    for number, trial in enumerate(trials):
        progress.update(0, "Running the unsplit model")
        if trial.carries:
            if not (last := trials[number - 1]).path.exists():
                continue
            state = {
                fed: as_dtype(last.expected(given), model.graph.tensors[fed].dtype)
                for fed, given in trial.carries
            }
            trial = replace(trial, feeds=trial.feeds | state)
        try:
            trial.save(_expected(model, trial))
        except StagecutError:
            if not trial.optional:
                raise
    if exam:
        questions, port, path = exam

        def run(batches: Iterator[Feeds]) -> Iterator[Any]:
            return (model.run_original(feeds)[port["id"]] for feeds in batches)

        with _running_unsplit():
            answers = questions.top_answers(progress, port, run)
        np.save(path, answers)


def _expected(model: OpenModel, trial: Trial) -> Feeds:
    """Outputs come from the untouched file, except where that draws other noise."""
    with _running_unsplit():
        inner = model.evaluate(trial.feeds, trial.tensors)
        outputs = model.run_original(trial.feeds)
    noisy = noisy_tensors(model.graph)
    return {**inner, **{key: value for key, value in outputs.items() if key not in noisy}}


def _describe(stage: WiredStage, exported: Exported) -> StageEntry:
    machine = cast(MachineDict, asdict(stage.machine))
    return {
        "target": stage.runtime,
        "file": exported.path.name,
        "bytes": sum(path.stat().st_size for path in (exported.path, *exported.companions)),
        "sha256": sha256_of(exported.path),
        "companions": {path.name: sha256_of(path) for path in exported.companions},
        "report": exported.report,
        "engine": exported.engine,
        "options": exported.options,
        "inputs": list(stage.inputs),
        "outputs": list(stage.outputs),
        "halved": [],
        "custom": None if stage.machine == THIS_MACHINE else machine,
        "nodes": list(stage.nodes),
    }


def _export(
    model: OpenModel, stage: WiredStage, stem: Path, calibration: Batch
) -> tuple[Exported, bool]:
    runtime, piece = runtimes.get(stage.runtime), model.cut(stage)
    what = f"Stage {stage.index + 1} could not be written for {runtime.label}"
    remedy = "Choose another target for it, or move the split."
    with failing_as("conversion_failed", what, remedy, stage.index, (OSError,)):
        writer = runtime.writer(model.graph.format)
        exported = writer.export(piece, stem, writer, calibration)
        if writer is not runtime:
            return runtime.export(exported, runtime), False
    return exported, piece.runs_frugally and runtime.precision == "float32"


def _running_unsplit() -> AbstractContextManager[None]:
    remedy = "Give sample inputs (`inputs`) or input shapes that it accepts."
    return failing_as("model_failed", "The unsplit model fails on the sample inputs", remedy)
