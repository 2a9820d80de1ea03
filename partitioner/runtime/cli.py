"""The command line of a bundle's run.py."""

import argparse
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from .arrays import save_arrays
from .engines import engine_class
from .files import written_aside
from .inputs import input_notes
from .pipeline import Pipeline


def main(script: Path) -> None:
    parser = argparse.ArgumentParser(description="Run the stages in this folder.")
    parser.add_argument("inputs", type=Path, help="an .npz file of the model's inputs")
    parser.add_argument("outputs", type=Path, help="the .npz file to write")
    parser.add_argument("--import", dest="modules", action="append", default=[], metavar="MODULE")
    arguments = parser.parse_args()
    pipeline = Pipeline(script.parent, partial(engine_class, modules=arguments.modules))
    try:
        read = [arguments.inputs, script, *pipeline.files, *Path(__file__).parent.rglob("*.py")]
        read += [Path(module) for module in arguments.modules if module.endswith(".py")]
        if arguments.outputs.is_file() and any(map(arguments.outputs.samefile, read)):
            raise ValueError(f"'{arguments.outputs}' is read here. Choose another output.")
        arrays = np.load(arguments.inputs)
        results = pipeline(arrays)
        for note in input_notes(pipeline.manifest["inputs"], arrays):
            print("Note:", note, file=sys.stderr)
        with written_aside(arguments.outputs) as aside:
            save_arrays(aside, results)
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        parser.error(str(error))
    for name, result in results.items():
        print(name, result.shape, result.dtype)
