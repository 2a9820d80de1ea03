"""`stagecut train` and `stagecut federate`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from partitioner.cli import text
from partitioner.cli.console import Command, reporting
from partitioner.cli.data import pixel_options, with_reading
from partitioner.cli.options import stacked, with_model, with_plan
from partitioner.federated.federate import federate
from partitioner.federated.federation import PARTITIONS, PRESETS, SERVER_OPTIMIZERS
from partitioner.model import Model
from partitioner.pipeline.schedule import SCHEDULES
from partitioner.plan.plan import Plan
from partitioner.training.data.file import DataFile
from partitioner.training.train import train

_DATA_HELP = "A file, a folder of images, or a built-in set."


def _by_output(convert: Callable[[str], Any], several: bool = False) -> Callable[..., Any]:
    """Values are given in order, or each as OUTPUT=VALUE."""

    def parse(_: Any, __: Any, values: tuple[str, ...]) -> Any:
        pairs = [value.rpartition("=") for value in values]
        try:
            if not any(output for output, _, _ in pairs):
                return [convert(value) for value in values] or None
            grouped = {o: [convert(v) for name, _, v in pairs if name == o] for o, _, _ in pairs}
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
        return grouped if several else {output: own[-1] for output, own in grouped.items()}

    return parse


def _repeated(
    flag: str, name: str, metavar: str, description: str, **more: Any
) -> Callable[[Command], Command]:
    return click.option(flag, name, multiple=True, metavar=metavar, help=description, **more)


fit_options = stacked(
    _repeated("--loss", "loss", "[OUTPUT=]NAME", "Keras' name.", callback=_by_output(str)),
    _repeated("--loss-weight", "loss_weights", "[OUTPUT=]X", "", callback=_by_output(float)),
    _repeated(
        "--metric", "metrics", "[OUTPUT=]NAME", "Keras' name.", callback=_by_output(str, True)
    ),
    click.option("--from-logits", is_flag=True, help="The outputs have no softmax or sigmoid."),
    click.option("--optimizer", help="[default: adam; for clients, sgd]"),
    click.option("--learning-rate", type=float, help="Keras' default if left out."),
    click.option("--momentum", type=float),
    click.option("--weight-decay", type=float),
    click.option("--global-clipnorm", type=float, help="One norm over all stages."),
    _repeated("--freeze", "freeze", "NODE", "A node or nested model that does not train."),
    click.option("--batch-size", default=32, show_default=True),
    click.option("--shuffle/--no-shuffle", default=True),
    click.option("--seed", default=0, show_default=True),
    click.option(
        "--validation-split",
        default=0.0,
        help="Hold out the last rows, or some of each class of images.",
    ),
    pixel_options,
    click.option("--crop", is_flag=True, help="Crop larger images to the model's size."),
    click.option("--flip", is_flag=True, help="Mirror training images at random."),
    click.option("--checkpoint-dir", type=Path, help="[default: OUT.checkpoints, until success]"),
    click.option("--resume", is_flag=True, help="Go on from the last checkpoint."),
    click.option("--out", required=True, type=Path, help="The .keras file to write."),
)


@click.command("train")
@reporting(text.training_text)
@with_model
@with_plan
@click.option("--data", required=True, metavar="PATH|NAME", help=_DATA_HELP)
@with_reading("data")
@fit_options
@click.option("--epochs", default=1, show_default=True)
@click.option("--micro-batches", type=int, help="Chosen for you if left out.")
@click.option("--schedule", default="1f1b", show_default=True, metavar="|".join(SCHEDULES))
@click.option("--replicas", default=1, show_default=True, help="Copies of the pipeline.")
@click.option("--recompute", is_flag=True, help="Recompute activations in every stage.")
@_repeated("--recompute-stage", "recompute_stages", "N", "Recompute in this stage.", type=int)
@click.option("--checkpoint-seconds", default=60.0, show_default=True)
def train_model(
    model: Model, plan: Plan, recompute: bool, recompute_stages: tuple[int, ...], **options: Any
) -> dict[str, Any]:
    """Train the model as a pipeline, to the same weights as unsplit training."""
    return train(model, plan, recompute=recompute or recompute_stages, **_given(options))


@click.command("federate")
@reporting(text.federation_text)
@with_model
@with_plan
@click.option("--data", metavar="PATH|NAME", help=_DATA_HELP)
@with_reading("data")
@click.option("--preset", type=click.Choice(list(PRESETS)), help="A known task's options.")
@click.option("--clients", type=int, help="[default: 10]")
@click.option("--rounds", type=int, help="[default: 10]")
@click.option("--clients-per-round", type=int, help="[default: all]")
@click.option("--partition", type=click.Choice(PARTITIONS), help="[default: iid]")
@click.option("--alpha", type=float, help="The smaller, the more skewed.  [default: 0.5]")
@click.option("--client-column", metavar="NAME", help="The column or array that names clients.")
@click.option("--drop-out", type=float, help="The chance that a sampled client never answers.")
@click.option("--server-optimizer", type=click.Choice(SERVER_OPTIMIZERS), help="[default: sgd]")
@click.option("--server-learning-rate", type=float, help="[default: 1 for sgd, else 0.01]")
@click.option("--server-momentum", type=float)
@click.option("--average-statistics", is_flag=True, help="Average batch statistics too.")
@click.option("--workers", type=int, help="Clients that train at once.  [default: one a core]")
@click.option("--epochs", "--local-epochs", type=int, help="A client's, each round.  [default: 1]")
@click.option("--micro-batches", type=int, help="[default: 1]")
@fit_options
def federate_model(
    model: Model, plan: Plan, data: DataFile | None, **options: Any
) -> dict[str, Any]:
    """Train over simulated clients. With several stages, the first is theirs."""
    return federate(model, plan, data, **_given(options))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """Defaults are the library's to choose, since a preset may change them."""
    source = click.get_current_context().get_parameter_source
    return {k: v for k, v in options.items() if source(k) != click.core.ParameterSource.DEFAULT}
