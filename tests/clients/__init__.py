"""Runs the real `openai` and `tritonclient` packages, which have an environment of their own."""

import json
import os
import subprocess
import textwrap

from tests.support.site import ROOT, give_up

PYTHON = ROOT / ".venv" / "clients" / "bin" / "python"
_START = """
import json, sys
given = json.loads(sys.argv[1])
globals().update(given)
def tell(value):
    print(json.dumps(value), flush=True)
"""


def client_command(code, **given):
    """`code` has `given` as its globals, and a function `tell` that prints a line of JSON."""
    if not PYTHON.exists():
        give_up("The clients are not installed. Run: make clients")
    return [PYTHON, "-c", _START + textwrap.dedent(code), json.dumps(given, default=str)]


def without_proxies():
    return {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}


def run_client(code, prefix=(), **given):
    """All that it has told."""
    command = [*prefix, *client_command(code, **given)]
    done = subprocess.run(command, capture_output=True, text=True, env=without_proxies())
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]
