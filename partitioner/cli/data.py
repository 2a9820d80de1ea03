"""Reading options, for a command whose Spec takes data sets without them."""

import json
from typing import Any

import click

from partitioner.cli.options import options_of, take
from partitioner.data.file import READING_OPTIONS, ReadingOptions, with_options
from partitioner.errors import StagecutError
from partitioner.spec import Options, Role, Spec


def _parse_options(_: Any, __: Any, text: str | None) -> Options | None:
    if text is None:
        return None
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict) or not options.keys() <= set(READING_OPTIONS):
        raise click.BadParameter(f"give a JSON object with some of {', '.join(READING_OPTIONS)}")
    try:
        ReadingOptions(**options)
    except StagecutError as error:
        raise click.BadParameter(error.detail.replace("`", "")) from None
    return options


def _data_sets(spec: type[Spec]) -> list[str]:
    return [] if issubclass(spec, ReadingOptions) else spec.marked(Role.DATA)


def reading_options(spec: type[Spec]) -> list[click.Parameter]:
    """They apply to all its data sets. Each after the first may be read in another way."""
    names = _data_sets(spec)
    others = [
        click.Option(
            [f"--{name}-options"],
            metavar="JSON",
            callback=_parse_options,
            help=f'For --{name} alone, in place of those above: {{"label_column": "kind"}}.',
        )
        for name in names[1:]
    ]
    return [*options_of(ReadingOptions), *others] if names else []


def apply_reading(spec: type[Spec], values: Options) -> None:
    """Turn the paths of the data sets among a command's values into a `DataFile` each."""
    names = _data_sets(spec)
    shared = take(ReadingOptions, values) if names else {}
    ReadingOptions(**shared)  # refuses a bad one, even where no data set is given
    for name in names:
        separate = values.pop(f"{name}_options", None)
        values[name] = with_options(values[name], shared if separate is None else separate)
