"""Runs the command line, and a bundle's own script."""

import contextlib
import json
import subprocess
import sys

from click.testing import CliRunner

from partitioner.cli.commands import cli


def invoke(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


@contextlib.contextmanager
def command_server(prefix, environment):
    """Gives a function that runs commands in one process elsewhere, so they share its start-up."""
    command = [*prefix, sys.executable, "-m", __name__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as server:

        def run(folder, *arguments):
            print(json.dumps([str(folder), *arguments]), file=server.stdin, flush=True)
            return json.loads(server.stdout.readline())

        try:
            yield run
        finally:
            server.kill()


def output_in(folder, *arguments):
    with contextlib.chdir(folder):
        return invoke(*arguments).stdout


def run_script(bundle, *arguments):
    command = [sys.executable, "run.py", *arguments]
    return subprocess.run(command, cwd=bundle, capture_output=True, text=True)


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(output_in(*json.loads(line))), flush=True)
