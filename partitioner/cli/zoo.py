"""The command that lists the zoo."""

import json
from collections.abc import Iterator

import click

from partitioner.cli.tables import table
from partitioner.formats.zoo import listing
from partitioner.wording import decimal_size


@click.command("zoo")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(as_json: bool) -> None:
    """List the models to start from: trained ones first."""
    zoo = listing.describe()
    click.echo(json.dumps(zoo) if as_json else "\n".join(_lines(zoo)))


def _lines(zoo: listing.Zoo) -> Iterator[str]:
    yield from ("Trained models", "")
    for model in zoo["trained"]:
        yield from _trained(model)
    yield from ("Untrained models, whose weights are seeded random numbers", "")
    rows = [
        (model["model"] + " *" * model["has_imagenet_weights"], model["summary"])
        for model in zoo["untrained"]
    ]
    yield from table(("Model", "Is"), rows)
    yield "* With --weights imagenet, it downloads trained weights."


def _trained(model: listing.TrainedModel) -> Iterator[str]:
    yield f"{model['model']}  ({model['kind']}, {decimal_size(model['size'])}, {model['licence']})"
    yield f"  {model['summary']}"
    if model["obstacle"]:
        yield f"  {model['obstacle']}"
    for text in model["texts"]:
        yield f'  Try it on: "{text}"'
    if model["pictures"]:
        yield f"  Try it on {model['pictures_are']}, such as {model['pictures'][0]}"
    for story in model["stories"]:
        yield f"  {story['title']}:"
        yield f"    {story['command']}"
    yield ""
