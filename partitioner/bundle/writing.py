"""Write a plan's stages into a folder, and verify them there."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from partitioner.bundle.compare import stage_tolerances
from partitioner.bundle.manifest import BUNDLE_VERSION, Manifest, write_manifest
from partitioner.bundle.samples import Feeds, describe_ports
from partitioner.bundle.verification import conclude, require_passed
from partitioner.model import Model
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.processes.children import call
from partitioner.progress import Progress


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
) -> Manifest:
    """`calibration` sets the ranges of int8 stages. `labels` go with the first of `verify_on`."""
    graph, source = model.graph, model.source
    stages = wire(graph, plan)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        trials = [
            (feeds, Path(scratch) / f"{number}.npz") for number, feeds in enumerate(verify_on)
        ]
        common = {"folder": folder, "trials": trials}
        with progress.span(0, 0.7 if trials else 1):
            arguments = {**common, "source": source, "stages": stages, "calibration": calibration}
            exported = call(
                progress, "Cutting", "partitioner.bundle.export:export_stages", arguments
            )
        crossing = dict.fromkeys(key for s in stages for key in (*s.inputs, *s.outputs))
        manifest = {
            "version": BUNDLE_VERSION,
            "model": {"name": graph.name, "format": graph.format},
            "inputs": describe_ports(graph, graph.inputs),
            "outputs": describe_ports(graph, graph.outputs),
            "stages": exported["stages"],
            "tensors": {key: graph.tensors[key].to_dict() for key in crossing},
            "notes": exported["notes"],
        }
        write_manifest(folder, manifest)
        if not trials:
            return manifest
        tolerances = stage_tolerances(graph, stages)
        with progress.span(0.7, 1):
            arguments = {
                **common,
                "tolerances": tolerances,
                "labels": labels,
                "modules": source.modules,
            }
            checked = call(
                progress, "Verifying", "partitioner.bundle.running:check_bundle", arguments
            )
    verification = conclude(graph, checked["tensors"], tolerances[-1], exported["reference"], kind)
    manifest["verification"] = {**verification, "accuracy": checked["accuracy"]}
    require_passed(graph, stages, verification)
    for note in (*manifest["notes"], *verification["notes"]):
        progress.notice(note)
    write_manifest(folder, manifest)
    return manifest
