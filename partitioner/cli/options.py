"""The MODEL and PLAN arguments."""

import functools
from collections.abc import Callable
from typing import Any

import click

from partitioner.bundle.calibration import is_data_set
from partitioner.cli.console import Command
from partitioner.errors import StagecutError
from partitioner.model import Model, load
from partitioner.plan.plan import Plan
from partitioner.progress import Progress
from partitioner.tuning.autosplit import auto_split

import_option = click.option(
    "--import",
    "modules",
    multiple=True,
    metavar="MODULE",
    help="A module or .py file that defines custom layers. Its code is run.",
)


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda f, d: d(f), reversed(decorators), command)


def _parse_shapes(_: Any, __: Any, values: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for value in values:
        name, _, sizes = value.rpartition("=")
        sizes = sizes.strip("()[] ,").lower()
        parts = [] if sizes in ("", "scalar") else sizes.replace("x", ",").split(",")
        if not name or not all(part.strip().isdecimal() for part in parts):
            raise click.BadParameter(f"write NAME=1,32,32,3 or NAME=scalar, not '{value}'")
        shapes[name] = [int(part) for part in parts]
    return shapes


def with_model(command: Command) -> Command:
    """Turn MODEL and its options into a `model` argument."""

    @stacked(
        click.argument("location", metavar="MODEL"),
        click.option(
            "--weights", metavar="FILE", help="Weights for an architecture, or 'imagenet'."
        ),
        click.option(
            "--input-shape",
            "input_shapes",
            multiple=True,
            metavar="NAME=1,32,32,3",
            callback=_parse_shapes,
            help="The shape of an input whose size the model leaves open, or NAME=scalar.",
        ),
        click.option("--signature", help="The signature of a SavedModel or TFLite file."),
        click.option("--output", "outputs", multiple=True, help="An output of a frozen graph."),
        import_option,
    )
    @functools.wraps(command)
    def run(location: str, progress: Progress, **options: Any) -> Any:
        keys = ("weights", "input_shapes", "signature", "outputs", "modules")
        reading = {key: options.pop(key) for key in keys}
        arrays = None if is_data_set(options.get("inputs")) else options.get("inputs")
        with progress.span(0, 0.1):
            model = load(location, inputs=arrays, progress=progress, **reading)
        with progress.span(0.1, 1):
            return command(model=model, progress=progress, **options)

    return run


plan_options = stacked(
    click.option("--plan", "plan_file", metavar="FILE", help="A saved plan."),
    click.option("--cut", "cuts", multiple=True, metavar="NODE", help="End a stage here."),
    click.option("--stages", type=int, metavar="N", help="Let Stagecut choose the cuts."),
    click.option(
        "--target",
        "targets",
        multiple=True,
        metavar="NAME[,SETTING=X]",
        help="Once for all stages, or once for each: litert, or litert,memory=64MB,link=wifi.",
    ),
    click.option(
        "--half-transfer", multiple=True, type=int, metavar="N", help="Cross split N in float16."
    ),
)


def choose_plan(
    model: Model, options: dict[str, Any], progress: Progress, training: bool = False
) -> Plan:
    """Takes the PLAN options out of `options`."""
    keys = ("plan_file", "cuts", "stages", "targets", "half_transfer")
    plan_file, cuts, stages, targets, halved = (options.pop(key) for key in keys)
    if sum((plan_file is not None, bool(cuts), stages is not None)) > 1:
        raise StagecutError("invalid_plan", "Give only one of --plan, --cut and --stages.")
    if plan_file is not None:
        plan = Plan.load(plan_file).with_targets(model, targets).checked(model)
    elif stages is not None:
        purpose: dict[str, Any] = {
            "training": training,
            "batch_size": options.get("batch_size") or 1,
        }
        with progress.span(0, 0):
            plan = auto_split(model, stages, targets, seconds=3, progress=progress, **purpose).plan
    elif cuts:
        plan = Plan.from_cuts(model, cuts, targets)
    else:
        plan = Plan.from_markers(model, targets)
    return plan.with_half_transfer(halved)


def with_plan(command: Command) -> Command:
    """Turn the PLAN options into a `plan` argument."""

    @plan_options
    @functools.wraps(command)
    def run(model: Model, progress: Progress, **options: Any) -> Any:
        plan = choose_plan(model, options, progress, training="optimizer" in options)
        return command(model=model, plan=plan, progress=progress, **options)

    return run
