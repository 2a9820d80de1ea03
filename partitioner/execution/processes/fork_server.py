"""A process that children are forked from.

It imports the modules that it is given once, and runs no op: a child forked after one would hang.
multiprocessing's forkserver does not serve here: its children run the user's script again, and it
inherits the whole environment, secrets included.
"""

import contextlib
import gc
import importlib
import math
import os
import select
import signal
import socket
import sys
import time

from partitioner.execution.processes.child import serve_request
from partitioner.execution.processes.launcher import LEASE
from partitioner.runtime.framing import read_json, send_json


def serve(control: socket.socket, preloaded: list[str]) -> None:
    gc.disable()  # imports make many objects and hardly any garbage
    for module in preloaded:
        importlib.import_module(module)
    # Collections in a child would otherwise touch, and so copy, every imported object.
    gc.freeze()
    gc.enable()
    wake_read, wake_write = os.pipe()
    os.set_blocking(wake_write, False)
    signal.set_wakeup_fd(wake_write)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    status_pipes: dict[int, socket.socket] = {}
    lapses = math.inf
    try:
        while True:
            ready = select.select([control.fileno(), wake_read], [], [], 0.5)[0]
            if not ready and time.monotonic() > lapses:
                for pid in status_pipes:
                    os.kill(pid, signal.SIGKILL)
            if wake_read in ready:
                os.read(wake_read, 4096)
                _reap(status_pipes)
            if control.fileno() in ready:
                message, descriptors, _, _ = socket.recv_fds(control, 1, 2)
                if not message:
                    return
                if message == LEASE:
                    lapses = read_json(control)
                    continue
                link, status = descriptors
                inherited = [control.fileno(), wake_read, wake_write, status]
                pid = _fork(link, inherited + [pipe.fileno() for pipe in status_pipes.values()])
                status_pipes[pid] = socket.socket(fileno=status)
                _report(status_pipes[pid], pid)
    finally:
        for pid in status_pipes:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _fork(link: int, inherited: list[int]) -> int:
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for descriptor in inherited:
                os.close(descriptor)
            serve_request(socket.socket(fileno=link), parent)
            code = 0
        finally:
            os._exit(code)
    os.close(link)
    return pid


def _reap(status_pipes: dict[int, socket.socket]) -> None:
    while status_pipes:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == 0:
            return
        if pid in status_pipes:
            with status_pipes.pop(pid) as pipe:
                _report(pipe, os.waitstatus_to_exitcode(status))


def _report(pipe: socket.socket, number: int) -> None:
    with contextlib.suppress(BrokenPipeError):
        send_json(pipe, number)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
    os._exit(0)
