"""The command line of a bundle's run.py."""

import argparse
import csv
import io
import json
import sys
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from .answers import DEFAULT_TOP, accuracy, answer, printable, rank_classes, ranking_lines
from .arrays import save_arrays
from .engines import engine_class
from .files import written_aside
from .generation import cli as generation
from .pipeline import Pipeline, feeder_of
from .serving import cli as serving
from .serving.remote import Remote
from .sources import read_request
from .state import without_state

_MISTAKES = (
    OSError,
    ValueError,
    RuntimeError,
    ImportError,
    EOFError,
    zipfile.BadZipFile,
    csv.Error,
)


def _parser(generates: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description="Run the stages in this folder.")
    kinds = "arrays in an .npz file, a picture, a folder of them, CSV or text"
    parser.add_argument("inputs", type=Path, nargs="?", help=kinds)
    parser.add_argument("outputs", type=Path, nargs="?", help="the .npz file to write")
    parser.add_argument("--top", type=int, default=DEFAULT_TOP, help="how many classes to print")
    parser.add_argument("--import", dest="modules", action="append", default=[], metavar="MODULE")
    serving.add_options(parser, generates)
    if generates:
        generation.add_options(parser)
    return parser


def _note(note: str) -> None:
    print("Note:", printable(note), file=sys.stderr)


def main(script: Path) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a name's letters
    manifest = json.loads(script.with_name("manifest.json").read_bytes())
    generates = "generation" in manifest
    parser = _parser(generates)
    if not generates and any(word.startswith("--prompt") for word in sys.argv):
        parser.error("This is not a language model with caches, so it takes inputs and no prompt.")
    arguments = parser.parse_intermixed_args()
    has_prompt = generates and (arguments.prompt is not None or arguments.prompt_file)
    if arguments.inputs and has_prompt:
        parser.error("Give either inputs or a prompt. Put a prompt of several words in quotes.")
    if arguments.serve and (arguments.inputs or has_prompt or arguments.remote):
        parser.error("--serve waits for requests, so it takes no inputs, prompt or --remote.")
    serving.check_options(parser, arguments)
    if arguments.inputs:
        _parser(False).parse_intermixed_args()  # refuses the options that only a prompt takes
    elif not (generates or arguments.serve):
        parser.error("the following arguments are required: inputs")
    try:
        if arguments.serve:
            serving.serve(script.parent, manifest, arguments)
            return
        with serving.connected(script.parent, manifest, arguments) as remotes:
            if arguments.inputs:
                _answer(script, parser, arguments, remotes)
            else:
                generation.talk(script.parent, arguments, remotes)
    except ModuleNotFoundError as error:
        parser.exit(2, f"Error: {error}. Install it, as with: pip install -r requirements.txt\n")
    except _MISTAKES as error:
        parser.exit(2, f"Error: {printable(str(error))}\n")


def _answer(
    script: Path,
    parser: argparse.ArgumentParser,
    arguments: argparse.Namespace,
    remotes: Mapping[int, Remote],
) -> None:
    if arguments.top < 1:
        parser.error("--top must be 1 or more.")
    engines = partial(engine_class, modules=arguments.modules)
    pipeline = Pipeline(script.parent, engines, remotes=remotes)
    out, port = arguments.outputs, without_state(pipeline.manifest, "outputs")[0]
    read = [arguments.inputs, script, *pipeline.files, *Path(__file__).parent.rglob("*.py")]
    read += [Path(module) for module in arguments.modules if module.endswith(".py")]
    read += filter(Path.is_file, arguments.inputs.rglob("*"))
    if out and out.is_file() and any(map(out.samefile, read)):
        raise ValueError(f"'{out}' is read here. Choose another output.")
    request = read_request(feeder_of(script.parent, pipeline.manifest, _note), arguments.inputs)
    results = answer(request, pipeline.run, pipeline.manifest["outputs"])
    if out:
        with written_aside(out) as aside:
            save_arrays(aside, results)
    for name, result in results.items():
        print(name, result.shape, result.dtype)
    if ranking := rank_classes(port, results[port["name"]], request, arguments.top):
        for line in ranking_lines(request.names, ranking, accuracy(port, ranking, request.labels)):
            print(printable(line))
    elif not out:
        print(results[port["name"]])
