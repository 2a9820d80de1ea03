"""A bundle's answers in words, perhaps beside those of the unsplit model."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NotRequired, cast

from pydantic import Field, SkipValidation
from typing_extensions import TypedDict

from partitioner.data.answering import (
    Answers,
    Question,
    StageTime,
    answer_unsplit,
    answer_with_bundle,
)
from partitioner.data.samples import Samples
from partitioner.execution.bundle.compare import FLOAT32_TOLERANCE, compare
from partitioner.execution.bundle.manifest import Manifest, engines_of, read_manifest
from partitioner.execution.model import Model
from partitioner.execution.processes.children import call
from partitioner.execution.processes.task import Task
from partitioner.files import PathLike, paths_among, refuse_overwrite
from partitioner.operations import load
from partitioner.operations.run import INPUTS, for_a_child, read_outputs
from partitioner.progress import Progress
from partitioner.runtime.answers import DEFAULT_TOP, describe_outputs
from partitioner.runtime.arrays import Feeds, save_arrays
from partitioner.runtime.files import written_aside
from partitioner.spec import ONE_OR_MORE, Flag, Role, Writes, invalid, option
from partitioner.spec import Spec as BaseSpec


class Spec(BaseSpec):
    """Run the stages that a split wrote, and print the top classes."""

    bundle: Annotated[PathLike, SkipValidation, Role.PYTHON_ONLY] = Field(kw_only=False)
    inputs: Annotated[Samples | None, SkipValidation, INPUTS, Role.DATA] = Field(
        default=None, kw_only=False
    )
    text: Annotated[
        Sequence[str], ONE_OR_MORE, option("Text", "A sentence, in place of a file.")
    ] = ()
    top: Annotated[int, option("Classes to list", ge=1)] = DEFAULT_TOP
    limit: Annotated[
        int | None, option("Most samples", "Answer only so many pictures, rows or lines.", ge=1)
    ] = None
    unsplit: Annotated[
        Model | PathLike | Any,
        SkipValidation,
        option("Unsplit model", "Also run this model, compare, and time each stage."),
        Flag(metavar="MODEL"),
    ] = None
    out: Annotated[PathLike | None, SkipValidation, Writes("outputs.npz")] = None
    modules: load.Modules = ()
    progress: Annotated[Progress | None, SkipValidation, Role.PYTHON_ONLY] = None


class OutputFacts(TypedDict):
    """`first_values` are the first few, in the array's order."""

    name: str
    shape: list[int]
    dtype: str
    first_values: list[float | str]


class Answered(Answers):
    outputs: list[OutputFacts]


class UnsplitAnswer(Answered):
    """`relative_error` is the largest of any output, against that output's largest value."""

    reference: str
    relative_error: float | None


class Predictions(Answered):
    """`samples` names each one. The last two come with an unsplit model."""

    samples: list[str]
    unsplit: NotRequired[UnsplitAnswer]
    stages: NotRequired[list[StageTime]]


Result = Predictions


def run(spec: Spec) -> Result:
    """Run a bundle on `inputs` or on `text`, and give each sample's `top` classes by name.

    `out` gets the outputs, as an .npz file. With the `unsplit` model, its answers come beside the
    bundle's, and each stage is timed.
    """
    return answer(spec, is_timed=spec.unsplit is not None)


def answer(spec: Spec, is_timed: bool) -> Result:
    folder, progress = Path(spec.bundle).absolute(), spec.progress or Progress()
    manifest = read_manifest(folder)
    if (spec.inputs is None) == (not spec.text):
        raise invalid("Give either `inputs` or `text`.")
    if spec.out:
        read = [file for path in paths_among([spec.inputs]) for file in (path, *path.rglob("*"))]
        refuse_overwrite([Path(spec.out)], read)
    given = list(spec.text) or for_a_child(spec.inputs)
    with tempfile.TemporaryDirectory(prefix="stagecut-") as scratch:
        question = Question(folder, manifest, given, spec.top, spec.limit, Path(scratch) / "a.npz")
        task = Task(answer_with_bundle, question, spec.modules, is_timed)
        with progress.span(0, 1 if spec.unsplit is None else 0.5):
            names, answers, times = call(progress, "Running", task.using(*engines_of(manifest)))
        outputs = read_outputs(question.out)
        result = cast(Result, {"outputs": describe_outputs(outputs), "samples": names, **answers})
        if times:
            result["stages"] = times
        if spec.unsplit is not None:
            with progress.span(0.5, 1):
                again = replace(question, out=Path(scratch) / "b.npz")
                result["unsplit"] = _unsplit(spec, again, outputs, progress)
        if spec.out:
            with written_aside(spec.out) as aside:
                save_arrays(aside, outputs)
    return result


def _unsplit(spec: Spec, question: Question, split: Feeds, progress: Progress) -> UnsplitAnswer:
    model = load.run(load.Spec(model=spec.unsplit, modules=spec.modules, progress=progress))
    _require_same(model, question.manifest)
    task = Task(answer_unsplit, question, model.source).using(*model.graph.traits.frameworks)
    answers, reference = call(progress, "Running the unsplit model", task)
    if question.manifest["verification"].get("random_nodes"):
        progress.notice("The model draws random numbers, so no two of its answers are the same.")
    outputs = read_outputs(question.out)
    errors = [
        compare(outputs[name], split[name], FLOAT32_TOLERANCE, True)["relative_error"]
        for name in outputs
    ]
    error = None if None in errors else max(filter(None, errors), default=0.0)
    return {
        "outputs": describe_outputs(outputs),
        "reference": reference,
        "relative_error": error,
        **answers,
    }


def _require_same(model: Model, manifest: Manifest) -> None:
    graph = model.graph
    graph.require_runnable()
    ports = [port["id"] for port in (*manifest["inputs"], *manifest["outputs"])]
    if ports != [port.tensor for port in (*graph.inputs, *graph.outputs)]:
        raise invalid(
            f"'{graph.name}' has other inputs or outputs than the bundle. Give the model that was "
            "split (`unsplit`)."
        )
