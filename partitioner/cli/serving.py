"""The command that serves a bundle."""

import contextlib
import json
import os
import time
from pathlib import Path

import click

from partitioner.cli.console import ConsoleProgress, make_command
from partitioner.cli.options import options_of, take
from partitioner.execution.serving.service import Service
from partitioner.operations import serve
from partitioner.progress import Progress
from partitioner.runtime.answers import printable
from partitioner.runtime.serving.settings import TOKEN_VARIABLE
from partitioner.spec import Options


def _serve(values: Options, progress: Progress) -> None:
    assert isinstance(progress, ConsoleProgress)
    options = {"token": os.environ.get(TOKEN_VARIABLE), **take(serve.Spec, values)}
    with serve.run(serve.Spec(bundle=values["folder"], progress=progress, **options)) as service:
        progress.bar.close()
        if service.warning:
            click.echo(f"Warning: {service.warning}", err=True)
        with contextlib.suppress(KeyboardInterrupt):
            _announce(service)
            _follow(service)


def _announce(service: Service) -> None:
    if click.get_current_context().params["as_json"]:
        click.echo(json.dumps(serve.Result(name=service.name, url=service.url)))
        return
    click.echo(f"The model '{service.name}' is at {service.url}")
    click.echo(f"  Tensors: {service.url}/v2/models/{service.name}/infer")
    if service.generates:
        click.echo(f"  Chat:    {service.url}/v1/chat/completions")
    click.echo("Press Ctrl-C to stop.")


def _follow(service: Service) -> None:
    told = None
    while not service.failure:
        if (problem := service.problem) != told:
            click.echo(printable(problem or "All stages are ready again."), err=True)
            told = problem
        time.sleep(0.5)
    raise service.failure


_PARAMETERS = [click.Argument(["folder"], metavar="DIR", type=Path), *options_of(serve.Spec)]
COMMAND = make_command("serve", serve.Spec, _PARAMETERS, _serve)
