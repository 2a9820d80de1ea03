"""The commands, made from the operations' Specs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import partitioner
from partitioner.cli import comparing, inspecting, plans, serving, shipping, talking, zoo
from partitioner.cli.console import make_command
from partitioner.cli.data import apply_reading, reading_options
from partitioner.cli.options import options_of, take
from partitioner.data.preparation import Pixels
from partitioner.data.sampling import are_arrays, with_samples
from partitioner.execution.model import Model
from partitioner.operations import JOBS, cuts, load, predict
from partitioner.operations.base import OnModel, OnPlan, Operation, Sampled
from partitioner.operations.processing import with_pixels
from partitioner.progress import Progress
from partitioner.spec import Options, Spec
from partitioner.training.fit import Fit

_TRAINING_BATCH = Fit.model_fields["batch_size"].default
_FOR_THE_SEARCH = ("context", "streams", "max_error", "calibration")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="stagecut")
def cli() -> None:
    """Cut a model into stages, verify the cut, and measure the pipeline.

    MODEL is a file, a folder, zoo:NAME or hf:OWNER/NAME. `stagecut zoo` lists some.
    """


def _add_on_model(
    name: str,
    spec: type[Spec],
    options: list[click.Parameter],
    work: Callable[[Model, Options, Progress], Any],
) -> None:
    # A command that is no operation still takes samples.
    with_data = spec if issubclass(spec, OnModel) else Sampled

    def with_model(values: Options, progress: Progress) -> Any:
        if values.get("training") and values.get("batch_size") is None:
            values["batch_size"] = _TRAINING_BATCH
        apply_reading(with_data, values)
        with progress.span(0, 0.1):
            model = _load(values, progress)
        with progress.span(0.1, 1):
            return work(model, values, progress)

    own = [] if with_data is spec else options_of(Sampled)
    parameters = [click.Argument(["location"], metavar="MODEL"), *options, *own]
    parameters += [*options_of(load.Spec), *reading_options(with_data)]
    cli.add_command(make_command(name, spec, parameters, with_model))


def _load(values: Options, progress: Progress) -> Model:
    """With its samples, since they decide where `--stages` cuts."""
    given, reading = values.get("inputs"), take(load.Spec, values)
    arrays = given if are_arrays(given) else None
    model = partitioner.load(values["location"], inputs=arrays, progress=progress, **reading)
    pixels = Pixels(**{name: bool(values.get(name)) for name in Pixels.model_fields})
    if given is None:
        return model if values.get("calibration") is None else with_pixels(model, pixels)
    model = with_samples(with_pixels(model, pixels), given, progress)
    if model.samples:
        del values["inputs"]
    return model


def _perform(operation: Operation, model: Model, values: Options, progress: Progress) -> Any:
    spec = operation.Spec
    options = take(spec, values)
    if issubclass(spec, OnPlan):
        training = issubclass(spec, Fit)
        batch_size = options.get("batch_size", _TRAINING_BATCH if training else 1)
        choice = plans.PlanChoice(**take(plans.PlanChoice, values))
        purpose = {"training": training, "batch_size": batch_size}
        purpose |= {key: options[key] for key in _FOR_THE_SEARCH if key in options}
        options["plan"], precision = choice.make(model, progress, **purpose)
        if precision:
            options["precision"] = precision
    return spec.report(operation.run(spec(model=model, progress=progress, **options)))


def add_operation(operation: Operation) -> None:
    spec = operation.Spec
    options = options_of(plans.PlanChoice) if issubclass(spec, OnPlan) else []
    _add_on_model(spec.command, spec, [*options, *options_of(spec)], partial(_perform, operation))


def _run_bundle(values: Options, progress: Progress) -> Any:
    apply_reading(predict.Spec, values)
    return partitioner.predict(values["folder"], progress=progress, **take(predict.Spec, values))


_add_on_model("inspect", load.Spec, inspecting.OPTIONS, inspecting.describe)
_add_on_model("plan", plans.PlanFile, plans.PLAN_COMMAND_OPTIONS, plans.write_plan)
_add_on_model("cuts", cuts.Spec, comparing.OPTIONS, comparing.compare)
for _operation in JOBS.values():
    if _operation.Spec.command != "plan":
        add_operation(_operation)
_RUN_OPTIONS = [
    click.Argument(["folder"], metavar="DIR", type=Path),
    *options_of(predict.Spec),
    *reading_options(predict.Spec),
]
cli.add_command(make_command("run", predict.Spec, _RUN_OPTIONS, _run_bundle))
cli.add_command(talking.COMMAND)
cli.add_command(serving.COMMAND)
cli.add_command(shipping.COMMAND)
cli.add_command(zoo.command)
