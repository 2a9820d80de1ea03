"""One node of Ray: a machine's, or the head."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypedDict

_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USE_TLS": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
}
# Tensors never pass through Ray, so its store is as small as it may be. Ports are any free ones,
# so that several nodes can share a computer.
_FLAGS = (
    *("--num-cpus=0", "--num-gpus=0", "--object-store-memory=80000000", "--disable-usage-stats"),
    *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
    "--include-log-monitor=false",
)
_FILES = {"RAY_TLS_CA_CERT": "authority", "RAY_TLS_SERVER_CERT": "certificate"}
_FILES["RAY_TLS_SERVER_KEY"] = "key"
_TEMP_PREFIX = "stagecut-ray-"


class Credentials(TypedDict):
    """All but the token in PEM."""

    token: str
    authority: str
    certificate: str
    key: str


class Node:
    """It ends with the thread that made it, if not before. `access` is what its drivers need."""

    def __init__(
        self,
        python: str,
        folder: Path,
        credentials: Credentials,
        flags: Iterable[str],
        environment: Mapping[str, str],
    ) -> None:
        self._link, self.log = folder / "ray", folder / "ray.log"
        self._remove_files()
        # Ray puts sockets there, whose paths must be short.
        self.temp = Path(tempfile.mkdtemp(prefix=_TEMP_PREFIX, dir="/tmp"))
        self._link.symlink_to(self.temp)
        self.access = {**_SETTINGS, "RAY_AUTH_TOKEN": credentials["token"]}
        for variable, name in _FILES.items():
            (self.temp / f"{name}.pem").write_text(str(credentials.get(name)))
            self.access[variable] = str(self.temp / f"{name}.pem")
        # Settings for another cluster must not reach this one.
        inherited = {k: v for k, v in environment.items() if not k.startswith("RAY_")}
        # Without it, Ray hides the GPUs from all that has not reserved one.
        inherited["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"
        # Ray's workers would take nice 15, and so would the stages that they start.
        inherited["RAY_worker_niceness"] = "0"
        script = [python, "-P", str(Path(__file__).with_name("ray_start.py")), str(os.getpid())]
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [*script, *_FLAGS, f"--temp-dir={self.temp}", *flags],
                env=inherited | self.access,
                cwd=self.temp,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def last_words(self) -> str:
        return self.log.read_text(errors="replace").strip().rpartition("\n")[2][:300]

    def processes(self) -> list[int]:
        if self._process.returncode is not None:
            return []
        children = defaultdict(list)
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError, IndexError):
                parent = (path / "stat").read_bytes().rpartition(b")")[2].split()[1]
                children[int(parent)].append(int(path.name))
        found = [self._process.pid]
        for pid in found:
            found += children[pid]
        return found

    def stop(self) -> None:
        """By their ids: `ray stop` would end every node on this computer."""
        for pid in reversed(self.processes()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self._process.wait()
        self._remove_files()

    def _remove_files(self) -> None:
        """Also those of a node that was killed."""
        if self._link.is_symlink():
            if self._link.readlink().name.startswith(_TEMP_PREFIX):
                shutil.rmtree(self._link.readlink(), ignore_errors=True)
            self._link.unlink()
