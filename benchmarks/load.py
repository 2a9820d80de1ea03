"""Requests from the protocols' own clients."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

HANG_SECONDS = 120
_PYTHON = Path(sys.prefix) / "clients" / "bin" / "python"


def client(kind: str, **settings: Any) -> dict[str, Any]:
    """`kind` names a function of load_peer.py."""
    return {"kind": kind, "with": settings}


def send_load(url: str, token: str, clients: list[dict[str, Any]], requests: int) -> list[Any]:
    """Each request's `kind`, `number`, when it `began` and `ended`, and its `answer` or `error`."""
    options = {"url": url, "token": token, "clients": clients, "requests": requests}
    options |= {"hang_seconds": HANG_SECONDS, "pause_seconds": 2}
    direct = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    command: list[str | Path] = [_PYTHON, "-P", Path(__file__).with_name("load_peer.py")]
    given = json.dumps(options, default=str).encode()
    return list(json.loads(subprocess.check_output(command, input=given, env=direct)))
