"""Runs the command line, and a bundle's own script."""

import subprocess
import sys

from click.testing import CliRunner

from partitioner.cli.commands import cli


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def run_script(bundle, *arguments):
    command = [sys.executable, "run.py", *arguments]
    return subprocess.run(command, cwd=bundle, capture_output=True, text=True)
