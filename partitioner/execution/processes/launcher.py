"""The parent's fork servers: one for each set of frameworks, started when it is first needed."""

import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from itertools import chain
from pathlib import Path

from partitioner import limits
from partitioner.execution.processes.task import ONEDNN, TENSORFLOW
from partitioner.runtime.framing import send_json

# The parent's two requests. A lease is followed by the moment at which it lapses.
FORK, LEASE = b"F", b"L"
# Only these reach model code. The database, the broker and the site's secrets do not.
KEPT_NAMES = {
    *("PATH", "HOME", "LANG", "TZ", "TMPDIR", "USER", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    limits.SIZE_SETTING,
}
KEPT_PREFIXES = (
    *("LC_", "LD_", "DYLD_", "PYTHON", "TF_", "KERAS_", "XLA_", "CUDA_", "NVIDIA_"),
    *("OMP_", "OPENBLAS_", "ONEDNN_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
FORCED = {
    "KERAS_BACKEND": "tensorflow",
    "TF_USE_LEGACY_KERAS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "HDF5_PLUGIN_PRELOAD": "::",
}
# Frameworks that take seconds to import. A child imports any other for itself.
_PRELOADED = {
    ONEDNN: ("partitioner.execution.processes.onednn",),
    TENSORFLOW: ("tensorflow", "keras"),
}
_SERVER = "partitioner.execution.processes.fork_server"

_lock = threading.Lock()
_servers: dict[tuple[str, ...], tuple[subprocess.Popen[bytes], socket.socket]] = {}
_lapses = math.inf


def child_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in KEPT_NAMES or name.upper().startswith(KEPT_PREFIXES)
    }
    search_path = [str(Path(__file__).parents[3]), *filter(None, [kept.get("PYTHONPATH")])]
    return {**kept, **FORCED, "PYTHONPATH": os.pathsep.join(search_path)}


def cluster_settings() -> dict[str, str]:
    """They hold the cluster's token, so only a child that drives Ray gets them."""
    wanted = ("RAY_", "STAGECUT_RAY_", "STAGECUT_HANG_")
    return {name: value for name, value in os.environ.items() if name.startswith(wanted)}


def preloaded_for(frameworks: Collection[str]) -> tuple[str, ...]:
    """The modules that a server imports. Any child may be sent one of ml_dtypes' types."""
    wanted = (modules for name, modules in _PRELOADED.items() if name in frameworks)
    return ("ml_dtypes", *chain(*wanted))


def warm_up(*frameworks: str) -> None:
    """Start the server for these, ahead of the first task that names them."""
    with _lock:
        _control(preloaded_for(frameworks))


def renew_lease(seconds: float) -> None:
    """Children are killed unless this is called again in time. A parent that is frozen or cut off
    then leaves nothing running beside whoever takes over its work."""
    global _lapses
    with _lock:
        _lapses = time.monotonic() + seconds
        for preloaded in _servers:
            _send_lease(_control(preloaded))


def fork(preloaded: tuple[str, ...], link: socket.socket, status: socket.socket) -> None:
    with _lock:
        socket.send_fds(_control(preloaded), [FORK], [link.fileno(), status.fileno()])


def _send_lease(control: socket.socket) -> None:
    control.sendall(LEASE)
    send_json(control, _lapses)


def _control(preloaded: tuple[str, ...]) -> socket.socket:
    if preloaded not in _servers or _servers[preloaded][0].poll() is not None:
        ours, theirs = socket.socketpair()
        with theirs:
            _send_lease(ours)
            process = subprocess.Popen(
                [sys.executable, "-Pm", _SERVER, str(theirs.fileno()), *preloaded],
                pass_fds=[theirs.fileno()],
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # Ctrl-C reaches only the parent. The server ends when its socket closes.
                start_new_session=True,
            )
        _servers[preloaded] = process, ours
    return _servers[preloaded][1]
