"""The command that talks to a language model."""

from functools import partial
from pathlib import Path

import click

from partitioner.cli.console import ConsoleProgress, make_command
from partitioner.cli.options import options_of, take
from partitioner.errors import StagecutError
from partitioner.operations import generate
from partitioner.operations.replies import Decoding
from partitioner.progress import Progress
from partitioner.runtime.generation import console
from partitioner.spec import Options, invalid


def _talk(values: Options, progress: Progress) -> generate.Result | None:
    assert isinstance(progress, ConsoleProgress)
    as_json = click.get_current_context().params["as_json"]
    try:
        prompt = console.given_prompt(values["prompt"], values["prompt_file"], as_json)
    except ValueError as error:
        raise invalid(str(error)) from None
    options = take(generate.Spec, values)
    spec = generate.Spec(bundle=values["folder"], prompt=prompt or "", progress=progress, **options)
    if as_json:
        return generate.run(spec)
    with spec.open() as bundle:
        progress.bar.close()
        ask: console.Ask = partial(bundle.generate, **dict(spec.only(Decoding)))
        if prompt is None:
            has_template = "chat_template" in bundle.manifest["generation"]
            console.chat(ask, has_template and not spec.raw, (StagecutError,))
        else:
            console.stream(ask(prompt))
    return None


_PARAMETERS = [
    click.Argument(["folder"], metavar="DIR", type=Path),
    click.Option(["--prompt"], help="What to answer."),
    click.Option(["--prompt-file"], type=Path, metavar="FILE", help="A text file with the prompt."),
    *options_of(generate.Spec),
]
COMMAND = make_command("generate", generate.Spec, _PARAMETERS, _talk)
