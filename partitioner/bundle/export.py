"""Cuts a model and writes its stage files. This runs in a child process."""

import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from partitioner import targets
from partitioner.bundle.manifest import sha256_of
from partitioner.bundle.runner import save_arrays
from partitioner.bundle.samples import Feeds
from partitioner.errors import StagecutError, is_disk_full, summarise
from partitioner.formats.base import OpenModel, Source
from partitioner.formats.opening import open_model
from partitioner.plan.wiring import WiredStage
from partitioner.processes.child import is_out_of_memory
from partitioner.progress import Progress
from partitioner.targets.exported import Exported


def export_stages(
    progress: Progress,
    source: Source,
    stages: Sequence[WiredStage],
    folder: Path,
    trials: Sequence[tuple[Feeds, Path]],
    calibration: Feeds,
) -> dict[str, Any]:
    """For each trial, also write what the unsplit model gives at every boundary."""
    progress.update(0, "Opening the model")
    model = open_model(source)
    entries, notes = [], []
    sampled = [stage for stage in stages if targets.get(stage.target).takes_samples]
    unknown = [*dict.fromkeys(t for stage in sampled for t in stage.inputs if t not in calibration)]
    seen = {**calibration, **(_evaluate(model, calibration, unknown) if unknown else {})}
    for stage in stages:
        label = targets.get(stage.target).label
        message = f"Writing stage {stage.index + 1} of {len(stages)} for {label}"
        progress.update(0.15 + 0.75 * stage.index / len(stages), message)
        ranges = [seen[tensor] for tensor in stage.inputs] if stage in sampled else []
        exported = _export(model, stage, folder / f"stage_{stage.index + 1}", ranges)
        notes += [f"Stage {stage.index + 1}: {note}" for note in exported.notes]
        entries.append(
            {
                "target": stage.target,
                "file": exported.path.name,
                "bytes": sum(path.stat().st_size for path in (exported.path, *exported.companions)),
                "sha256": sha256_of(exported.path),
                "companions": {path.name: sha256_of(path) for path in exported.companions},
                "report": exported.report,
                "engine": exported.engine,
                "options": exported.options,
                "inputs": stage.inputs,
                "outputs": stage.outputs,
                "halved": stage.halved,
                "custom": stage.custom and stage.custom.to_dict(),
                "nodes": stage.nodes,
            }
        )
    wanted = [tensor for stage in stages for tensor in stage.outputs]
    for feeds, path in trials:
        progress.update(0.9, "Running the unsplit model")
        expected = {**_evaluate(model, feeds, wanted), **model.run_original(feeds)}
        save_arrays(path, {str(index): expected[key] for index, key in enumerate(wanted)})
    return {"stages": entries, "notes": notes, "reference": model.reference if trials else None}


def _export(model: OpenModel, stage: WiredStage, stem: Path, calibration: list[Any]) -> Exported:
    target = targets.get(stage.target)
    piece = model.cut(stage)
    try:
        exported: Exported = pkgutil.resolve_name(target.exporter)(piece, stem, target, calibration)
    except Exception as error:
        if is_out_of_memory(error) or isinstance(error, OSError) or is_disk_full(error):
            raise
        raise StagecutError(
            "conversion_failed",
            f"Stage {stage.index + 1} could not be written for {target.label}: {summarise(error)} "
            "Choose another target for it, or move the split.",
            {"stage": stage.index},
        ) from None
    return exported


def _evaluate(model: OpenModel, feeds: Feeds, wanted: list[str]) -> Any:
    try:
        return model.evaluate(feeds, wanted)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise StagecutError(
            "model_failed",
            f"The unsplit model fails on the sample inputs: {summarise(error)} Give sample inputs "
            "(--inputs) or input shapes that it accepts.",
        ) from None
