"""Write a plan's stages into a folder, and verify them there."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from partitioner.execution.bundle import noise
from partitioner.execution.bundle.checking import check_bundle
from partitioner.execution.bundle.compare import stage_tolerances
from partitioner.execution.bundle.export import export_stages
from partitioner.execution.bundle.manifest import (
    BUNDLE_VERSION,
    SAMPLE_NAME,
    Manifest,
    describe_ports,
    write_manifest,
)
from partitioner.execution.bundle.trials import Trial
from partitioner.execution.bundle.verification import conclude, require_passed
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.graph.graph import Graph
from partitioner.graph.indivisible import indivisible_note
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import WiredStage, wire
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds

_FIXED_BATCH = (
    "The unsplit model fails on a batch of two, though its inputs allow any. The stages were "
    "compared on one sample."
)


def write_bundle(
    model: Model,
    plan: Plan,
    folder: Path,
    progress: Progress,
    *,
    calibration: Feeds,
    verify_on: Sequence[Feeds] = (),
    labels: Any = None,
    kind: str = "generated",
    examples: Sequence[Feeds] = (),
) -> Manifest:
    """`calibration` sets the ranges of int8 stages. `labels` go with the first of `verify_on`.

    Of generated batches, only the last must suit the model. The first of `examples` that the
    stages run is saved with them.
    """
    graph, source = model.graph, model.source
    stages = wire(graph, plan)
    compared = noise.without_noise(graph, stages) if verify_on else []
    twins = [stage for stage in compared if stage not in stages]
    drawn = noise.drawn_tensors(graph)
    wanted = (*(key for stage in compared for key in stage.outputs), *drawn)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as name:
        scratch = Path(name)
        required = len(verify_on) - 1 if kind == "generated" else 0
        trials = [
            Trial(feeds, scratch / f"{number}.npz", wanted, optional=number < required)
            for number, feeds in enumerate(verify_on)
        ]
        places = {**dict.fromkeys(stages, folder), **dict.fromkeys(twins, scratch)}
        with progress.span(0, 0.7 if trials else 1):
            task = Task(export_stages, source, list(places.items()), trials, calibration)
            exported = call(progress, "Cutting", task)
        entries = dict(zip(places, exported["stages"], strict=True))
        manifest = _manifest(graph, {stage: entries[stage] for stage in stages})
        manifest["notes"] = [note for own in exported["notes"][: len(stages)] for note in own]
        if len(stages) > 1 and (note := indivisible_note(graph)):
            manifest["notes"].append(note)
        write_manifest(folder, manifest)
        if not trials:
            return manifest
        if drawn:
            located = {
                stage: {**entries[stage], "file": str(places[stage] / entries[stage]["file"])}
                for stage in compared
            }
            write_manifest(scratch, _manifest(graph, located))
        tolerances = stage_tolerances(graph, stages)
        accepted = [trial for trial in trials if trial.path.exists()]
        with progress.span(0.7, 1):
            checking = Task(
                check_bundle,
                folder=folder,
                twins=scratch if drawn else None,
                drawn=drawn,
                trials=accepted,
                tolerances={stage.index: tolerances[stage.index] for stage in compared},
                is_real=kind == "given",
                labels=labels,
                examples=examples,
                modules=source.modules,
            )
            checked = call(progress, "Verifying", checking)
    verification = conclude(graph, checked["tensors"], tolerances[-1], exported["reference"], kind)
    verification["accuracy"] = checked["accuracy"]
    if len(accepted) < len(trials):
        verification["notes"].append(_FIXED_BATCH)
    require_passed(graph, stages, verification)
    manifest["verification"] = verification
    if checked["example_failure"]:
        manifest["notes"].append(
            f"The bundle has no {SAMPLE_NAME}, as it does not run on generated values, and your "
            f"own are never copied. {checked['example_failure']}"
        )
    for note in (*manifest["notes"], *verification["notes"]):
        progress.notice(note)
    write_manifest(folder, manifest)
    return manifest


def _manifest(graph: Graph, entries: dict[WiredStage, Any]) -> Manifest:
    crossing = dict.fromkeys(key for stage in entries for key in (*stage.inputs, *stage.outputs))
    return {
        "version": BUNDLE_VERSION,
        "model": {"name": graph.name, "format": graph.format},
        "inputs": describe_ports(graph, graph.inputs),
        "outputs": describe_ports(graph, graph.outputs),
        "stages": list(entries.values()),
        "tensors": {key: graph.tensors[key].to_dict() for key in crossing},
    }
