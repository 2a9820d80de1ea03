"""The commands, made from the operations' Specs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

import partitioner
from partitioner.cli import plans
from partitioner.cli.console import make_command
from partitioner.cli.data import apply_reading, reading_options
from partitioner.cli.options import options_of, take
from partitioner.data.calibration import is_data_set
from partitioner.execution.model import Model
from partitioner.operations import JOBS, load, run
from partitioner.operations.base import OnPlan, Operation
from partitioner.progress import Progress
from partitioner.runtime.arrays import save_arrays
from partitioner.runtime.files import written_aside
from partitioner.spec import Options, Spec
from partitioner.training.fit import Fit

_TRAINING_BATCH = Fit.model_fields["batch_size"].default


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="stagecut")
def cli() -> None:
    """Cut a model into stages, verify the cut, and measure the pipeline.

    MODEL is a file, a folder or zoo:NAME.
    """


def _add_on_model(
    name: str,
    spec: type[Spec],
    options: list[click.Parameter],
    work: Callable[[Model, Options, Progress], Any],
) -> None:
    def with_model(values: Options, progress: Progress) -> Any:
        if values.get("training") and values.get("batch_size") is None:
            values["batch_size"] = _TRAINING_BATCH
        arrays = None if is_data_set(values.get("inputs")) else values.get("inputs")
        reading = take(load.Spec, values)
        with progress.span(0, 0.1):
            model = partitioner.load(
                values["location"], inputs=arrays, progress=progress, **reading
            )
        with progress.span(0.1, 1):
            return work(model, values, progress)

    parameters = [click.Argument(["location"], metavar="MODEL"), *options_of(load.Spec), *options]
    cli.add_command(make_command(name, spec, parameters, with_model))


def _perform(operation: Operation, model: Model, values: Options, progress: Progress) -> Any:
    spec = operation.Spec
    apply_reading(spec, values)
    options = take(spec, values)
    if issubclass(spec, OnPlan):
        training = issubclass(spec, Fit)
        batch_size = options.get("batch_size", _TRAINING_BATCH if training else 1)
        choice = plans.PlanChoice(**take(plans.PlanChoice, values))
        options["plan"] = choice.make(model, progress, training=training, batch_size=batch_size)
    return spec.report(operation.run(spec(model=model, progress=progress, **options)))


def add_operation(operation: Operation) -> None:
    spec = operation.Spec
    options = options_of(plans.PlanChoice) if issubclass(spec, OnPlan) else []
    options += [*options_of(spec), *reading_options(spec)]
    _add_on_model(spec.command, spec, options, partial(_perform, operation))


def _run_bundle(values: Options, progress: Progress) -> Any:
    outputs = partitioner.run(values["folder"], progress=progress, **take(run.Spec, values))
    with written_aside(values["out"]) as aside:
        save_arrays(aside, outputs)
    described = [{"name": n, "shape": a.shape, "dtype": a.dtype.name} for n, a in outputs.items()]
    return {"outputs": described}


_add_on_model("inspect", load.Spec, [], lambda model, *_: model.graph.to_dict())
_add_on_model("plan", plans.PlanFile, plans.PLAN_COMMAND_OPTIONS, plans.write_plan)
for _operation in JOBS.values():
    if _operation.Spec.command != "plan":
        add_operation(_operation)
_RUN_OPTIONS = [
    click.Argument(["folder"], metavar="DIR", type=Path),
    *options_of(run.Spec),
    click.Option(
        ["--out"], required=True, type=click.Path(dir_okay=False), help="The .npz to write."
    ),
]
cli.add_command(make_command("run", run.Spec, _RUN_OPTIONS, _run_bundle))
