"""The public surface that can be read off the program, as one line for each promise."""

import dataclasses
import inspect

import click

import partitioner
from webapp.cli import cli


def commands():
    for name, command in cli.commands.items():
        arguments = [param for param in command.params if isinstance(param, click.Argument)]
        yield f"stagecut {name} takes {len(arguments)} arguments"
        for option in command.params:
            if isinstance(option, click.Option):
                for flag in (*option.opts, *option.secondary_opts):
                    yield from (f"stagecut {name} {flag} {trait}" for trait in _traits(option))


def _traits(option):
    yield "is a switch" if option.is_flag else "takes a value"
    yield from (f"accepts {choice}" for choice in getattr(option.type, "choices", ()))
    if option.multiple:
        yield "can be repeated"
    if not option.required:
        yield "can be left out"


def python():
    for name in partitioner.__all__:
        value = getattr(partitioner, name)
        yield from _parameters(name, value)
        if not inspect.isclass(value):
            continue
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        yield from (f"{name}.{field.name}" for field in fields)
        for member in vars(value):
            if not member.startswith("_"):
                yield f"{name}.{member}"
                if inspect.isroutine(getattr(value, member)):
                    yield from _parameters(f"{name}.{member}", getattr(value, member))


def _parameters(name, function):
    yield f"{name}()"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            continue
        subject = f"{name}({parameter.name})"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{subject} by name"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{subject} at position {position}"
        if parameter.default is not parameter.empty:
            yield f"{subject} can be left out"
        if isinstance(parameter.default, int | float | str):
            yield f"{subject} defaults to {parameter.default!r}"


def routes(schema):
    """From the OpenAPI schema: each call, its query, and the keys of its body and its answer."""
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            call = f"{method.upper()} {path}"
            yield call
            yield from (f"{call} ?{one['name']}" for one in operation.get("parameters", ()))
            bodies = {"takes": operation.get("requestBody", {})}
            bodies |= {f"answers {code}": body for code, body in operation["responses"].items()}
            for verb, body in bodies.items():
                for content in body.get("content", {}).values():
                    yield from (f"{call} {verb} {key}" for key in _keys(content["schema"], schema))


def _keys(node, schema):
    if "$ref" in node:
        node = schema["components"]["schemas"][node["$ref"].rpartition("/")[2]]
    yield from node.get("properties", ())
    for variant in (*node.get("oneOf", ()), *node.get("anyOf", ()), *node.get("allOf", ())):
        yield from _keys(variant, schema)
