"""The command that divides a bundle among its machines."""

from pathlib import Path

import click

from partitioner.cli.console import make_command
from partitioner.cli.options import options_of, take
from partitioner.operations import ship
from partitioner.progress import Progress
from partitioner.spec import Options


def _ship(values: Options, progress: Progress) -> ship.Result:
    options = take(ship.Spec, values)
    return ship.run(ship.Spec(bundle=values["folder"], progress=progress, **options))


_PARAMETERS = [click.Argument(["folder"], metavar="DIR", type=Path), *options_of(ship.Spec)]
COMMAND = make_command("ship", ship.Spec, _PARAMETERS, _ship)
