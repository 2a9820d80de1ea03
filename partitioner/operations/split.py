"""Partition a model into a verified bundle."""

import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from pydantic import Field, SkipValidation

from partitioner.data import samples
from partitioner.data.calibration import is_data_set, read_calibration, read_exam
from partitioner.data.file import Data, with_options
from partitioner.data.preparation import Pixels
from partitioner.data.samples import Samples
from partitioner.data.sampling import are_arrays, exam_of_arrays, texts_among, with_samples
from partitioner.errors import StagecutError
from partitioner.execution.bundle.accuracy import Exam, gives_classes
from partitioner.execution.bundle.folder import bundle_folder, requirements_name
from partitioner.execution.bundle.manifest import (
    SAMPLE_NAME,
    TOKENIZER_NAME,
    Manifest,
    sha256_of,
    write_manifest,
)
from partitioner.execution.bundle.ranges import calibrates, calibration_notes
from partitioner.execution.bundle.standalone import make_standalone
from partitioner.execution.bundle.writing import write_bundle
from partitioner.execution.model import Model
from partitioner.files import PathLike, paths_among
from partitioner.graph.graph import Graph
from partitioner.graph.guesses import explaining_guesses, require_shapes
from partitioner.operations import load
from partitioner.operations.base import Conversations, DataSet, OnPlan, Sampled, Spending
from partitioner.operations.processing import with_pixels
from partitioner.operations.proposing.comparison import over_limits
from partitioner.operations.settling import rows_for, settle
from partitioner.plan.crossings import Crossing, describe_crossings
from partitioner.plan.decoding.usage import Usage
from partitioner.plan.plan import Plan
from partitioner.plan.summary import summarise_plan
from partitioner.plan.wiring import wire
from partitioner.progress import Progress
from partitioner.spec import Role, Writes, invalid, option
from partitioner.targets.availability import require_supported


class Spec(Spending, OnPlan, Sampled, Pixels, Conversations):
    """Write a verified file for each stage."""

    command = "split"
    stores_defaults = False

    out: Annotated[PathLike, SkipValidation, Writes("stages")] = Field(kw_only=False)
    inputs: Annotated[
        Samples | Data | None,
        SkipValidation,
        option("Verify with", "Real samples. Labels give the accuracy, and text the perplexity."),
        Role.DATA,
    ] = None
    calibration: Annotated[
        DataSet | None,
        option("Calibrate int8 on", "A labelled data set for int8 stages."),
        Role.DATA,
    ] = None

    def open(self) -> tuple[Model, Progress]:
        progress, given = self.progress or Progress(), self.inputs
        arrays = given if are_arrays(given) else None
        model = load.run(load.Spec(model=self.model, inputs=arrays, progress=progress))
        if given is None and model.samples:
            given = model.samples.origin
        return with_samples(with_pixels(model, self), given, progress), progress

    def check(self, graph: Graph, plan: Plan) -> None:
        require_supported(graph, wire(graph, plan))
        self.check_conversations(graph)
        if self.inputs is not None or self.calibration is not None or graph.samples:
            return
        require_shapes(graph)
        if calibrates(graph, plan):
            raise _calibration_needed()


Result = Manifest


def run(spec: Spec) -> Result:
    """Write a file for each stage into the folder `out`, and return the manifest.

    The files are verified against the unsplit model, on `inputs`, on the model's own samples, or on
    generated ones. If they do not match, a StagecutError is raised and nothing is written. Without
    a plan, the model's own split markers are followed. int8 stages are calibrated on `calibration`,
    or else on the samples. With labels in either, the accuracy of the unsplit model and of the
    bundle is measured. `raw_pixels` and `standardise` go over the scaling that the model remembers.

    With `max_error`, stages on `auto` may compute in bfloat16 or int8, and a bundle whose outputs
    are further off than that is refused.

    A language model is verified in conversations, on the text in `inputs` or on a sample text, and
    must give the same greedy tokens. With lossy stages or transfers, the result says how often the
    top token agrees, and how the perplexity changes. `context` and `streams` limit its generator.
    """
    model, progress = spec.open()
    graph, own, calibration = model.graph, model.samples, spec.calibration
    plan = spec.checked_plan(graph)
    given = [own.feeds] if own else []
    is_labelled = bool(own and graph.samples and graph.samples["labelled"])
    if calibration is None and (calibrates(graph, plan) or (spec.max_error and own)):
        if own is None and spec.inputs is None:
            raise _calibration_needed()
        if (
            own
            and is_labelled
            and is_data_set(own.origin)
            and len(next(iter(own.feeds.values()))) > 1
        ):
            calibration = own.origin  # so that other rows than those judge the accuracy
    if graph.decoder and calibration is not None and texts_among(calibration, model):
        raise invalid(
            "A language model is not calibrated on text. To measure its perplexity on this text, "
            "give it as `inputs`, and leave out `calibration`."
        )
    rows = None if calibration is None else read_calibration(calibration, graph, progress)
    if spec.max_error and not rows:
        rows = rows_for(model, plan, progress)
    if rows:
        given.insert(0, rows.judged)
    # A second call with another batch size tests dynamic shapes and kept state.
    feeds = given or [samples.generate(graph, size, seed=size) for size in (2, 1)]
    ranged = rows.feeds if rows else feeds[0]
    # Generated even where the user gave samples: those may be private, and bundles travel.
    examples = [] if graph.shapes_needed else [samples.generate(graph, 1)]
    examples += [samples.generate_like(graph, batch) for batch in given[-1:]]
    files_read = [*model.files, *paths_among([own and own.origin, calibration])]
    with (
        bundle_folder(Path(spec.out), files_read, progress) as folder,
        tempfile.TemporaryDirectory(prefix="stagecut-") as scratch,
        nullcontext() if given else explaining_guesses(graph),
    ):
        settling, batch_size = 0.8 if spec.max_error else 0.05, graph.fixed_batch or 1
        with progress.span(0, settling):
            settled = settle(model, plan, spec, batch_size, progress, rows, estimates=False)
        plan = settled.plan
        if any(stage.machine.memory_limit for stage in plan.stages):
            usage = Usage.of(graph, spec.context, spec.streams)
            for note in over_limits(summarise_plan(graph, plan, usage=usage)):
                progress.notice(note)
        scored = calibration if rows and rows.labels is not None else None
        exam = _exam(
            model, scored, calibration is None and calibrates(graph, plan), Path(scratch), progress
        )
        with progress.span(settling, 1):
            manifest = write_bundle(
                model,
                plan,
                folder,
                progress,
                calibration=ranged,
                verify_on=feeds,
                exam=exam,
                kind="given" if given else "generated",
                examples=examples,
            )
        if settled.precision:
            manifest["precision"] = settled.held_to_limit(manifest["verification"])
        for note in calibration_notes(graph, plan, ranged, is_real=bool(given)):
            manifest["notes"].append(note)
            progress.notice(note)
        manifest["crossings"] = _crossings(graph, plan, manifest, spec)
        if not (exam or gives_classes(graph)):
            manifest["verification"]["accuracy"] = None
        if generation := manifest.get("generation"):
            generation["context"] = spec.context or generation["context"]
            generation["streams"] = spec.streams
            if any(s.machine.memory_limit or s.machine.machine_name for s in plan.stages):
                # More than its estimate assumed might not fit there.
                usage = Usage.of(graph, spec.context, spec.streams)
                generation["context"], generation["streams"] = usage.context, usage.streams
        _complete(folder, manifest, model, requirements_name(Path(spec.out), progress))
    return manifest


def _crossings(graph: Graph, plan: Plan, manifest: Manifest, spec: Spec) -> list[Crossing]:
    """Where the graph has no sizes, or a split is coded, the bytes are those that were measured."""
    found = describe_crossings(graph, plan, Usage.of(graph, spec.context, spec.streams))
    for crossing, sent in zip(found, manifest.get("transfers", ()), strict=False):
        if sent["coding"] or not crossing["bytes"]:
            crossing["bytes"] = sent["compressed_bytes"]
    return found


def _calibration_needed() -> StagecutError:
    return StagecutError(
        "calibration_needed",
        "An int8 stage of LiteRT, and a quantised convolution of ONNX Runtime, take their ranges "
        "from real data. Give a labelled data set (`calibration`) or sample inputs (`inputs`).",
    )


def _exam(
    model: Model, labelled: Data | None, samples_calibrate: bool, folder: Path, progress: Progress
) -> Exam | None:
    """Of the model's samples if they have labels, and else of `labelled` calibration data."""
    graph, own = model.graph, model.samples
    if own and graph.samples and graph.samples["labelled"] and not _is_same(own.origin, labelled):
        if is_data_set(own.origin):
            return read_exam(own.origin, graph, progress, folder, is_calibration=False)
        return exam_of_arrays(graph, own, samples_calibrate)
    return None if labelled is None else read_exam(labelled, graph, progress, folder, True)


def _is_same(first: Data, second: Data | None) -> bool:
    if not (is_data_set(first) and is_data_set(second)):
        return first is second
    paths = paths_among([first, second])
    return (
        paths[0].samefile(paths[1])
        if len(paths) == 2
        else with_options(first, {}).path == with_options(second, {}).path
    )


def _complete(folder: Path, manifest: Manifest, model: Model, requirements: str) -> None:
    """Add what lets the stages run without Stagecut, and last the manifest."""
    if model.tokenizer:
        (folder / TOKENIZER_NAME).write_text(model.tokenizer, encoding="utf-8")
        most = model.graph.processing["tokenizer"]["max_length"]
        manifest["tokenizer"] = {"file": TOKENIZER_NAME, "max_length": most}
    names = [*make_standalone(folder, manifest, requirements), SAMPLE_NAME, TOKENIZER_NAME]
    manifest["files"] = {n: sha256_of(folder / n) for n in names if (folder / n).exists()}
    write_manifest(folder, manifest)
