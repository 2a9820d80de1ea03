"""One Django shell for many scripts, since starting one takes seconds."""

import contextlib
import json
import subprocess

SERVE = """
import contextlib, io, json, sys, traceback

for line in sys.stdin:
    printed, failure = io.StringIO(), None
    try:
        with contextlib.redirect_stdout(printed):
            exec(json.loads(line), dict(globals()))
    except Exception:
        failure = traceback.format_exc()
    print(json.dumps([printed.getvalue().strip(), failure]), flush=True)
"""


@contextlib.contextmanager
def open_shell(site):
    """Gives a function like `site.shell`."""
    command = [*site.program, "manage", "shell", "--verbosity", "0", "--command", SERVE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=site.environment, cwd=site.folder, **pipes) as process:

        def run(script):
            print(json.dumps(script), file=process.stdin, flush=True)
            printed, failure = json.loads(process.stdout.readline())
            assert failure is None, failure
            return printed

        yield run
