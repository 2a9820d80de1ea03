"""A Spec's fields as flags, and its values as the words of a command line."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import click

from partitioner.plan.target import SETTING_NAMES, CustomTarget
from partitioner.spec import Flag, Options, Role, Spec, Writes, listed

# A user's own name, which messages put in quotes, or an option as `wording.setting` writes it.
_MENTION = re.compile(r"(?<!\w)'.*?'(?!\w)|`(\w+)(?:=([^`]+))?`")


def options_of(spec: type[Spec], without: Collection[str] = ()) -> list[click.Parameter]:
    hidden = {*without, *spec.marked(Role.PYTHON_ONLY)}
    shown = [name for name in spec.model_fields if name not in hidden]
    shown.sort(key=spec.is_required, reverse=True)
    return [flag for name in shown for flag in _options(spec, name)]


def take(spec: type[Spec], values: Options) -> Options:
    """Remove the Spec's own from a command's values, and return those that were given."""
    given = {}
    for name in spec.model_fields.keys() - spec.marked(Role.PYTHON_ONLY):
        value = values.pop(name, None)
        value = values.pop(f"{name}_switch", None) or value
        if value not in (None, ()):
            given[name] = value
    return given


def words(spec: type[Spec], values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        flag, first = _flag(spec, name), _names(spec, name)[0]
        if value in (None, "", (), [], {}):
            continue
        value = flag.write(value) if flag.write else value
        if isinstance(value, bool):
            yield (flag.switch or first) if value else f"--no-{first[2:]}"
            continue
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, items in value.items() for item in listed(items)]
        for item in listed(value):
            text = item.to_text() if isinstance(item, CustomTarget) else str(item)
            yield from [f"{first}={text}"] if text.startswith("-") else [first, text]


def with_flags(text: str, specs: Sequence[type[Spec]]) -> str:
    """A message, with the options that it mentions spelled as flags."""

    def spell(mention: re.Match[str]) -> str:
        name, value = mention.groups()
        spec = next((each for each in specs if name in each.model_fields), None)
        if spec is None or value is None:
            return _names(spec, name)[0] if spec else SETTING_NAMES.get(name, mention[0])
        try:
            return " ".join(words(spec, {name: json.loads(value)}))
        except (ValueError, TypeError, AttributeError):
            return mention[0]  # it was part of a name

    return _MENTION.sub(spell, text)


def _flag(spec: type[Spec], name: str) -> Flag:
    return spec.marks(Flag).get(name, Flag())


def _names(spec: type[Spec], name: str) -> list[str]:
    return _flag(spec, name).names.split() or [f"--{name.replace('_', '-')}"]


def _options(spec: type[Spec], name: str) -> Iterator[click.Option]:
    field, flag, names = spec.model_fields[name], _flag(spec, name), _names(spec, name)
    types = set(_types_in(field.annotation)) - {type(None)}
    help_text = _help(spec, name)
    if flag.switch:
        yield click.Option([flag.switch, f"{name}_switch"], is_flag=True, help=f"{field.title}.")
    if types == {bool} and not flag.choices:
        both = "" if field.default is False else f"/--no-{names[0][2:]}"
        yield click.Option([names[0] + both, name], is_flag=True, default=None, help=help_text)
        return

    def read(_: click.Context, __: click.Parameter, value: Any) -> Any:
        try:
            return flag.read(value) if flag.read and value else value
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    is_data = name in spec.marked(Role.DATA)
    yield click.Option(
        [*["-o"] * (name == "out"), *names, name],
        type=_click_type(types, flag, spec.marks(Writes).get(name)),
        multiple=not is_data and not types.isdisjoint({Sequence, Mapping}),
        required=spec.is_required(name),
        metavar="PATH|NAME" if is_data else flag.metavar,
        callback=read,
        help=help_text,
    )


def _help(spec: type[Spec], name: str) -> str:
    field, writes = spec.model_fields[name], spec.marks(Writes).get(name)
    if writes and not field.description:
        suffix = Path(writes.name).suffix
        return f"The {suffix} file to write." if suffix else "The folder to write."
    text = field.description or f"{field.title}."
    is_shown = isinstance(field.default, str | int | float) and not isinstance(field.default, bool)
    return f"{text}  [default: {field.default}]" if is_shown else text


def _types_in(annotation: Any) -> Iterator[Any]:
    """Its types and containers at any depth. A Literal stays whole."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (None, Literal):
        yield annotation
        return
    if origin not in (Annotated, Union, UnionType):
        yield origin
    for argument in arguments[:1] if origin is Annotated else arguments:
        yield from _types_in(argument)


def _click_type(types: set[Any], flag: Flag, writes: Writes | None) -> Any:
    literals = [value for kind in types if get_origin(kind) is Literal for value in get_args(kind)]
    if choices := flag.choices or literals:
        return click.Choice(choices)
    if writes:
        return click.Path(dir_okay=not writes.name.endswith((".json", ".npz")), path_type=Path)
    return next((number for number in (float, int) if number in types and not flag.read), str)
