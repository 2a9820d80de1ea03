"""Cuts a model and writes its stage files. This runs in a child process."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from partitioner.errors import StagecutError, is_disk_full, is_out_of_memory, summarise
from partitioner.execution.bundle.manifest import StageEntry, sha256_of
from partitioner.execution.bundle.noise import noisy_tensors
from partitioner.execution.bundle.trials import Trial
from partitioner.formats.base import OpenModel, Source
from partitioner.formats.opening import open_model
from partitioner.plan import runtimes
from partitioner.plan.machine import THIS_MACHINE
from partitioner.plan.wiring import WiredStage
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.targets.exported import Exported


def export_stages(
    progress: Progress,
    source: Source,
    stages: Mapping[WiredStage, Path],
    trials: Sequence[Trial],
    calibration: Feeds,
) -> tuple[list[StageEntry], list[list[str]], str]:
    """Write each stage into its folder, and for each trial what the unsplit model gives.

    Returns each stage's entry and notes, and what the trials ran.
    """
    progress.update(0, "Opening the model")
    model = open_model(source)
    sampled = [stage for stage in stages if runtimes.get(stage.runtime).takes_samples]
    unknown = [*dict.fromkeys(t for stage in sampled for t in stage.inputs if t not in calibration)]
    with _running_unsplit():
        seen = {**calibration, **(model.evaluate(calibration, unknown) if unknown else {})}
    entries, notes = [], []
    for done, (stage, folder) in enumerate(stages.items()):
        message = f"Writing stage {stage.index + 1} for {runtimes.get(stage.runtime).label}"
        progress.update(0.15 + 0.75 * done / len(stages), message)
        ranges = [seen[tensor] for tensor in stage.inputs] if stage in sampled else []
        exported = _export(model, stage, folder / f"stage_{stage.index + 1}", ranges)
        notes.append([f"Stage {stage.index + 1}: {note}" for note in exported.notes])
        entries.append(_describe(stage, exported))
    for trial in trials:
        progress.update(0.9, "Running the unsplit model")
        try:
            trial.save(_expected(model, trial))
        except StagecutError:
            if not trial.optional:
                raise
    return entries, notes, model.reference if trials else ""


def _expected(model: OpenModel, trial: Trial) -> dict[str, Any]:
    """Outputs come from the untouched file, except where that draws other noise."""
    with _running_unsplit():
        inner = model.evaluate(trial.feeds, trial.tensors)
        outputs = model.run_original(trial.feeds)
    noisy = noisy_tensors(model.graph)
    return {**inner, **{key: value for key, value in outputs.items() if key not in noisy}}


def _describe(stage: WiredStage, exported: Exported) -> StageEntry:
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
        "halved": list(stage.halved),
        "custom": None if stage.machine == THIS_MACHINE else asdict(stage.machine),
        "nodes": list(stage.nodes),
    }


def _export(model: OpenModel, stage: WiredStage, stem: Path, calibration: list[Any]) -> Exported:
    runtime = runtimes.get(stage.runtime)
    piece = model.cut(stage)
    try:
        exported: Exported = runtime.export(piece, stem, runtime, calibration)
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, OSError) or is_disk_full(error):
            raise
        raise StagecutError(
            "conversion_failed",
            f"Stage {stage.index + 1} could not be written for {runtime.label}: {summarise(error)} "
            "Choose another target for it, or move the split.",
            {"stage": stage.index},
        ) from None
    return exported


@contextmanager
def _running_unsplit() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error) or is_disk_full(error):
            raise
        raise StagecutError(
            "model_failed",
            f"The unsplit model fails on the sample inputs: {summarise(error)} Give sample inputs "
            "(`inputs`) or input shapes that it accepts.",
        ) from None
