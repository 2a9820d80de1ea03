"""Runs the commands that come with each machine's part of a bundle, as typed into a shell."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path


def port_before(count):
    """A port after which `count` more are free."""
    while True:
        with contextlib.suppress(OSError, OverflowError), contextlib.ExitStack() as held:
            port = held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for number in range(1, count + 1):
                held.enter_context(socket.create_server(("127.0.0.1", port + number)))
            return port


def run_as_shown(folders, commands, **variables):
    """Starts the servers, and gives what the first machine prints. Nothing is installed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    shell = {"shell": True, "text": True, "env": {**os.environ, "PATH": path, **variables}}
    assert {own[0] for own in commands} == {"pip install -r requirements.txt"}
    with contextlib.ExitStack() as stack:
        servers = []
        for folder, own in zip(folders[1:], commands[1:], strict=True):
            for line in own[1:]:
                assert " --host 127.0.0.1 " in line
                server = subprocess.Popen(
                    f"exec {line}", cwd=folder, stdout=subprocess.PIPE, **shell
                )
                servers.append(stack.enter_context(server))
                stack.callback(server.kill)
        assert all("http://127.0.0.1" in server.stdout.readline() for server in servers)
        done = subprocess.run(commands[0][1], cwd=folders[0], capture_output=True, **shell)
    assert done.returncode == 0, done.stderr
    return done.stdout
