"""The parent's handle on its one fork server."""

import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from partitioner.execution.processes.fork_server import FORK, LEASE, MOMENT

# Only these reach model code. The database, the broker and the site's secrets do not.
_KEPT_NAMES = {"PATH", "HOME", "LANG", "TZ", "TMPDIR", "USER", "SSL_CERT_FILE", "SSL_CERT_DIR"}
_KEPT_PREFIXES = (
    *("LC_", "LD_", "DYLD_", "PYTHON", "TF_", "KERAS_", "XLA_", "CUDA_", "NVIDIA_"),
    *("OMP_", "OPENBLAS_", "ONEDNN_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
)
_FORCED = {
    "KERAS_BACKEND": "tensorflow",
    "TF_USE_LEGACY_KERAS": "0",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "ORT_DISABLE_TELEMETRY": "1",
    "HDF5_PLUGIN_PRELOAD": "::",
}

_lock = threading.Lock()
_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None


def child_environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_NAMES or name.upper().startswith(_KEPT_PREFIXES)
    }
    search_path = [str(Path(__file__).parents[3]), *filter(None, [kept.get("PYTHONPATH")])]
    return {**kept, **_FORCED, "PYTHONPATH": os.pathsep.join(search_path)}


def warm_up() -> None:
    """Start importing the frameworks now, ahead of the first task."""
    with _lock:
        _control()


def renew_lease(seconds: float) -> None:
    """Children are killed unless this is called again in time. A parent that is frozen or cut off
    then leaves nothing running beside whoever takes over its work."""
    with _lock:
        _control().sendall(LEASE + MOMENT.pack(time.monotonic() + seconds))


def fork(link: socket.socket, status_pipe: int) -> None:
    with _lock:
        socket.send_fds(_control(), [FORK], [link.fileno(), status_pipe])


def _control() -> socket.socket:
    global _server
    if _server is None or _server[0].poll() is not None:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-Pm",
                    "partitioner.execution.processes.fork_server",
                    str(theirs.fileno()),
                ],
                pass_fds=[theirs.fileno()],
                env=child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                # Ctrl-C reaches only the parent. The server ends when its socket closes.
                start_new_session=True,
            )
        _server = process, ours
    return _server[1]
