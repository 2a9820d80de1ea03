"""`stagecut train`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from partitioner.cli import text
from partitioner.cli.console import Command, reporting
from partitioner.cli.options import stacked, with_model, with_plan
from partitioner.model import Model
from partitioner.pipeline.schedule import SCHEDULES
from partitioner.plan.plan import Plan
from partitioner.training.train import train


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


def _repeated(flag: str, name: str, metavar: str, description: str, **more: Any) -> Callable[[Command], Command]:
    return click.option(flag, name, multiple=True, metavar=metavar, help=description, **more)


fit_options = stacked(
    click.option("--data", required=True, metavar="FILE|NAME", help="A file or a built-in set."),
    _repeated("--loss", "loss", "[OUTPUT=]NAME", "Keras' name.", callback=_by_output(str)),
    _repeated("--loss-weight", "loss_weights", "[OUTPUT=]X", "", callback=_by_output(float)),
    _repeated(
        "--metric", "metrics", "[OUTPUT=]NAME", "Keras' name.", callback=_by_output(str, True)
    ),
    click.option("--from-logits", is_flag=True, help="The outputs have no softmax or sigmoid."),
    click.option("--optimizer", default="adam", show_default=True),
    click.option("--learning-rate", type=float, help="Keras' default if left out."),
    click.option("--momentum", type=float),
    click.option("--weight-decay", type=float),
    click.option("--global-clipnorm", type=float, help="One norm over all stages."),
    _repeated("--freeze", "freeze", "NODE", "A node or nested model that does not train."),
    click.option("--batch-size", default=32, show_default=True),
    click.option("--shuffle/--no-shuffle", default=True),
    click.option("--seed", default=0, show_default=True),
    click.option("--validation-split", default=0.0, help="Hold out this last fraction."),
    click.option("--label-column", metavar="NAME", help="Of a CSV file."),
    _repeated("--ignore-column", "ignore_columns", "NAME", "Of a CSV file."),
    click.option("--raw-pixels", is_flag=True, help="Do not divide integer pixels by 255."),
    click.option("--flip", is_flag=True, help="Mirror training images at random."),
    click.option("--standardise", is_flag=True, help="Give each image zero mean and unit spread."),
)


@click.command("train")
@reporting(text.training_text)
@with_model
@with_plan
@fit_options
@click.option("--epochs", default=1, show_default=True)
@click.option("--micro-batches", type=int, help="Chosen for you if left out.")
@click.option("--schedule", default="1f1b", show_default=True, metavar="|".join(SCHEDULES))
@click.option("--replicas", default=1, show_default=True, help="Copies of the pipeline.")
@click.option("--recompute", is_flag=True, help="Recompute activations in every stage.")
@_repeated("--recompute-stage", "recompute_stages", "N", "Recompute in this stage.", type=int)
@click.option("--checkpoint-dir", type=Path, help="[default: OUT.checkpoints, until success]")
@click.option("--checkpoint-seconds", default=60.0, show_default=True)
@click.option("--resume", is_flag=True, help="Go on from the last checkpoint.")
@click.option("--out", required=True, type=Path, help="The .keras file to write.")
def train_model(
    model: Model, plan: Plan, recompute: bool, recompute_stages: tuple[int, ...], **options: Any
) -> dict[str, Any]:
    """Train the model as a pipeline, to the same weights as unsplit training."""
    return train(model, plan, recompute=recompute or recompute_stages, **options)
