"""The options that say how a data set is read."""

import functools
import json
from collections.abc import Callable
from typing import Any

import click

from partitioner.cli.console import Command
from partitioner.cli.options import stacked
from partitioner.training.data.file import CHOICES, READING_OPTIONS, with_options


def _choice(name: str, description: str) -> Callable[[Command], Command]:
    flag = f"--{name.replace('_', '-')}"
    return click.option(flag, type=click.Choice(CHOICES[name]), help=description)


_reading_options = stacked(
    click.option("--label-column", metavar="NAME", help="The column of a table with the labels."),
    click.option(
        "--ignore-column",
        "ignore_columns",
        multiple=True,
        metavar="NAME",
        help="A column of a table to leave out.",
    ),
    _choice("label_type", "What the labels are, if the data has any."),
    click.option("--header/--no-header", default=None, help="Whether a table has column names."),
    click.option("--skip-lines", type=click.IntRange(0), metavar="N", help="Lines above a table."),
    _choice("delimiter", "What divides the columns of a CSV file."),
    _choice("decimal", "The decimal mark of a table."),
    click.option("--encoding", metavar="NAME", help="Of a CSV file, such as cp1251."),
    click.option("--sheet", metavar="NAME", help="A sheet of a workbook, or a table of a zip."),
    _choice("class_folders", "Which of the nested folders of images are the classes."),
)


pixel_options = stacked(
    click.option("--raw-pixels", is_flag=True, help="Do not divide integer pixels by 255."),
    click.option("--standardise", is_flag=True, help="Give each image zero mean and unit spread."),
)


def _parse_options(_: Any, __: Any, text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict) or not options.keys() <= set(READING_OPTIONS):
        raise click.BadParameter(f"give a JSON object with some of {', '.join(READING_OPTIONS)}")
    return options


def with_reading(first: str, *others: str) -> Callable[[Command], Command]:
    """Add the reading options, and turn the named arguments into a `DataFile` each.

    The options apply to all of them. Each after the first also gets `--NAME-options`, for when it
    is read in another way.
    """
    own_options = [
        click.option(
            f"--{name}-options",
            metavar="JSON",
            callback=_parse_options,
            help=f'For --{name} alone, in place of those above: {{"label_column": "kind"}}.',
        )
        for name in others
    ]

    def decorate(command: Command) -> Command:
        @stacked(_reading_options, *own_options)
        @functools.wraps(command)
        def run(**arguments: Any) -> Any:
            shared = {key: arguments.pop(key) for key in READING_OPTIONS}
            for name in (first, *others):
                own = arguments.pop(f"{name}_options", None)
                arguments[name] = with_options(arguments[name], shared if own is None else own)
            return command(**arguments)

        return run

    return decorate
