"""Partition a model into a verified bundle, and run one."""

import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from partitioner import targets
from partitioner.bundle import samples
from partitioner.bundle.calibration import is_data_set, read_calibration, read_samples
from partitioner.bundle.folder import bundle_folder
from partitioner.bundle.manifest import (
    SAMPLE_NAME,
    Manifest,
    read_manifest,
    sha256_of,
    write_manifest,
)
from partitioner.bundle.samples import Feeds, Samples
from partitioner.bundle.script import SCRIPT_NAME, write_script
from partitioner.bundle.writing import write_bundle
from partitioner.errors import StagecutError
from partitioner.files import paths_among
from partitioner.graph.graph import Graph
from partitioner.model import Model, PathLike, load, read
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import require_supported, wire
from partitioner.processes.children import call
from partitioner.progress import Progress
from partitioner.training.data.reading import Data
from partitioner.training.fit import Fit
from partitioner.tuning.profile import settle_auto


def split(
    model: Model | PathLike | Any,
    plan: Plan | None,
    out: PathLike,
    *,
    inputs: Samples | Data | None = None,
    calibration: Data | None = None,
    raw_pixels: bool = False,
    standardise: bool = False,
    progress: Progress | None = None,
) -> Manifest:
    """Write a file for each stage into the folder `out`, and return the manifest.

    The files are verified against the unsplit model, on `inputs` (arrays or a data set) or on
    generated ones. If they do not match, a StagecutError is raised and nothing is written. Without
    a plan, the model's own split markers are followed. int8 stages are calibrated on the labelled
    data set `calibration`, which also shows the accuracy lost, or else on `inputs`. The images of
    a data set are prepared as training prepares them, with `raw_pixels` and `standardise`.
    """
    progress = progress or Progress()
    arrays = None if is_data_set(inputs) else inputs
    # `opened` outlives `loaded`, as a model's temporary files go with it.
    opened = loaded = load(model, inputs=arrays, progress=progress)
    plan = (plan or Plan.from_markers(opened.graph)).checked(opened.graph)
    check_split(opened.graph, plan, inputs is not None or calibration is not None)
    given, fit = [], Fit(raw_pixels=raw_pixels, standardise=standardise)
    if arrays is not None:
        ports = samples.describe_ports(opened.graph, opened.graph.inputs)
        given.append(samples.as_feeds(ports, arrays, progress))
        samples.require_samples(opened.graph, given[0])
        loaded = _probed(opened, plan, given[0], progress)
    elif inputs is not None:
        given.append(read_samples(cast(Data, inputs), opened.graph, progress, fit))
    graph = loaded.graph
    rows = None if calibration is None else read_calibration(calibration, graph, progress, fit)
    given = [rows.judged, *given] if rows else given
    # A second call with another batch size tests dynamic shapes and kept state.
    feeds = given or [samples.generate(graph, size, seed=size) for size in (2, 1)]
    # Generated even where the user gave samples: those may be private, and bundles travel.
    examples = [] if graph.shapes_needed else [samples.generate(graph, 1)]
    examples += [samples.generate_like(graph, own) for own in given[-1:]]
    files_read = [*loaded.files, *paths_among([inputs, calibration])]
    guesses = nullcontext() if given else samples.explaining_guesses(graph)
    with bundle_folder(Path(out), files_read, progress) as folder, guesses:
        with progress.span(0, 0.05):
            plan = settle_auto(loaded, plan, graph.fixed_batch or 1, False, progress)
        with progress.span(0.05, 1):
            manifest = write_bundle(
                loaded,
                plan,
                folder,
                progress,
                calibration=rows.feeds if rows else feeds[0],
                verify_on=feeds,
                labels=rows and rows.labels,
                kind="given" if given else "generated",
                examples=examples,
            )
        write_script(folder, manifest)
        extras = (path for path in (folder / SCRIPT_NAME, folder / SAMPLE_NAME) if path.exists())
        manifest["files"] = {path.name: sha256_of(path) for path in extras}
        write_manifest(folder, manifest)
    return manifest


def _probed(model: Model, plan: Plan, feeds: Feeds, progress: Progress) -> Model:
    """The model read again with the user's samples, if only they can tell what crosses a split."""
    graph = model.graph
    crossing = (key for stage in wire(graph, plan) for key in (*stage.inputs, *stage.outputs))
    if model.source.samples is not None or all(graph.tensors[key].is_typed for key in crossing):
        return model
    named = {port.name: feeds[port.tensor] for port in graph.inputs}
    with progress.span(0, 0):
        return read(replace(model.source, samples=named), progress)


def check_split(graph: Graph, plan: Plan, has_data: bool) -> None:
    stages = wire(graph, plan)
    require_supported(graph, stages)
    if has_data:
        return
    samples.require_shapes(graph)
    converted = graph.format != "tflite"
    if converted and any(targets.get(stage.target).precision == "int8" for stage in stages):
        raise StagecutError(
            "calibration_needed",
            "An int8 stage takes its ranges from real data. Give a labelled data set "
            "(--calibration) or sample inputs (--inputs).",
        )


def run(
    bundle: PathLike,
    inputs: Samples,
    *,
    modules: Sequence[str] = (),
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Run a bundle's stages in order. The outputs come by name, in the model's order."""
    folder = Path(bundle).absolute()
    feeds = samples.as_feeds(read_manifest(folder)["inputs"], inputs, progress)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        out = Path(scratch) / "outputs.npz"
        arguments = {"folder": folder, "feeds": feeds, "out": out, "modules": tuple(modules)}
        call(progress or Progress(), "Running", "partitioner.bundle.running:run_bundle", arguments)
        return samples.read_arrays(out)
