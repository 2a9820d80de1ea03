"""Partition a model into a verified bundle."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, cast

from pydantic import Field, SkipValidation

from partitioner.data import samples
from partitioner.data.calibration import is_data_set, read_calibration, read_samples
from partitioner.data.file import Data
from partitioner.data.preparation import Pixels, Preparation
from partitioner.data.samples import Samples
from partitioner.errors import StagecutError
from partitioner.execution.bundle.folder import bundle_folder, requirements_name
from partitioner.execution.bundle.manifest import (
    SAMPLE_NAME,
    Manifest,
    describe_ports,
    sha256_of,
    write_manifest,
)
from partitioner.execution.bundle.standalone import make_standalone
from partitioner.execution.bundle.writing import write_bundle
from partitioner.execution.model import Model, read
from partitioner.files import PathLike, paths_among
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses, require_shapes
from partitioner.graph.traits import TRACEABLE
from partitioner.operations import load
from partitioner.operations.base import DataSet, OnPlan
from partitioner.operations.profile import settle_auto
from partitioner.plan import runtimes
from partitioner.plan.plan import Plan
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.runtime.arrays import Feeds
from partitioner.spec import Role, Writes, option
from partitioner.targets.availability import require_supported


class Spec(OnPlan, Pixels):
    """Write a verified file for each stage."""

    command = "split"
    stores_defaults = False

    out: Annotated[PathLike, SkipValidation, Writes("stages")] = Field(kw_only=False)
    inputs: Annotated[
        Samples | Data | None,
        SkipValidation,
        option("Verify with", "Samples to verify with: arrays or a data set."),
        Role.DATA,
    ] = None
    calibration: Annotated[
        DataSet | None,
        option("Calibrate int8 on", "A labelled data set for int8 stages."),
        Role.DATA,
    ] = None

    def check(self, graph: Graph, plan: Plan) -> None:
        stages = wire(graph, plan)
        require_supported(graph, stages)
        if self.inputs is not None or self.calibration is not None:
            return
        require_shapes(graph)
        converted = TRACEABLE in graph.traits.pieces
        if converted and any(runtimes.get(stage.runtime).precision == "int8" for stage in stages):
            raise StagecutError(
                "calibration_needed",
                "An int8 stage takes its ranges from real data. Give a labelled data set "
                "(`calibration`) or sample inputs (`inputs`).",
            )


Result = Manifest


def run(spec: Spec) -> Result:
    """Write a file for each stage into the folder `out`, and return the manifest.

    The files are verified against the unsplit model, on `inputs` (arrays or a data set) or on
    generated ones. If they do not match, a StagecutError is raised and nothing is written. Without
    a plan, the model's own split markers are followed. int8 stages are calibrated on the labelled
    data set `calibration`, which also shows the accuracy lost, or else on `inputs`. The images of
    a data set are prepared as training prepares them, with `raw_pixels` and `standardise`.
    """
    progress, inputs, calibration = spec.progress or Progress(), spec.inputs, spec.calibration
    arrays = None if is_data_set(inputs) else inputs
    # `opened` outlives `loaded`, as a model's temporary files go with it.
    opened = loaded = load.run(load.Spec(model=spec.model, inputs=arrays, progress=progress))
    plan = spec.checked_plan(opened.graph)
    given, preparation = [], Preparation(**dict(spec.only(Pixels)))
    if arrays is not None:
        ports = describe_ports(opened.graph, opened.graph.inputs)
        given.append(samples.as_feeds(ports, arrays, progress))
        samples.require_samples(opened.graph, given[0])
        loaded = _probed(opened, plan, given[0], progress)
    elif inputs is not None:
        given.append(read_samples(cast(Data, inputs), opened.graph, progress, preparation))
    graph = loaded.graph
    rows = None
    if calibration is not None:
        rows = read_calibration(calibration, graph, progress, preparation)
        given.insert(0, rows.judged)
    # A second call with another batch size tests dynamic shapes and kept state.
    feeds = given or [samples.generate(graph, size, seed=size) for size in (2, 1)]
    # Generated even where the user gave samples: those may be private, and bundles travel.
    examples = [] if graph.shapes_needed else [samples.generate(graph, 1)]
    examples += [samples.generate_like(graph, batch) for batch in given[-1:]]
    files_read = [*loaded.files, *paths_among([inputs, calibration])]
    guesses = nullcontext() if given else explaining_guesses(graph)
    with bundle_folder(Path(spec.out), files_read, progress) as folder, guesses:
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
        requirements = requirements_name(Path(spec.out), progress)
        names = [*make_standalone(folder, manifest, requirements), SAMPLE_NAME]
        manifest["files"] = {n: sha256_of(folder / n) for n in names if (folder / n).exists()}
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
