"""A copy of the library with one more module, and the one line that imports it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import partitioner


def extended_library(folder, package, name, module):
    """Returns a function that runs the copy's commands in `folder`."""
    copy = shutil.copytree(Path(partitioner.__file__).parent, folder / "source" / "partitioner")
    (copy / package / f"{name}.py").write_text(module)
    with (copy / package / "__init__.py").open("a") as listing:
        listing.write(f"from partitioner.{package} import {name}\n")

    def stagecut(*arguments, check=True):
        main = "from partitioner.cli.commands import cli; cli()"
        done = subprocess.run(
            [sys.executable, "-c", main, *arguments],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(copy.parent)},
            capture_output=True,
            text=True,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    return stagecut
