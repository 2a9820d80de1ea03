"""One life of Ray's head. Each has a token and an authority of its own, which end with it."""

import json
import secrets
import socket
import sys
import time

from partitioner.execution.machines.access import Access
from partitioner.execution.machines.certificates import Authority
from partitioner.execution.processes import launcher
from partitioner.plan import joined
from worker.machines.joining.node import Credentials, Node

_NAME = "head"
_START_SECONDS, _SILENT_SECONDS = 180, 30
# The head hands these to every node.
_CONFIG = {
    # A killed node is dead in 4 s, and one that is cut off in about 20.
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 4000,
    "health_check_failure_threshold": 4,
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,
    # It would kill a stage for what other programs hold.
    "memory_monitor_refresh_ms": 0,
}


class Head:
    """`nodes` are the names of those alive. `admitted` has the digests of the secrets that were
    given its credentials."""

    def __init__(self, ip: str, port: int) -> None:
        # Ray would take a minute to give up on a port that is taken.
        socket.create_server(("", port)).close()
        self.id, self.address = secrets.token_hex(8), f"{ip}:{port}"
        self.nodes: list[str] = []
        self.admitted: set[str] = set()
        self._token, self._authority = secrets.token_hex(32), Authority()
        flags = (
            *("--head", f"--port={port}", f"--node-ip-address={ip}", f"--node-name={_NAME}"),
            *(
                "--include-dashboard=false",
                "--no-monitor",
                f"--system-config={json.dumps(_CONFIG)}",
            ),
        )
        environment = launcher.child_environment()
        self._node = Node(sys.executable, joined.folder(), self.credentials(ip), flags, environment)
        self.access = Access(self.address, self._node.access)
        self._deadline, self._listed_at = time.monotonic() + _START_SECONDS, 0

    def credentials(self, ip: str) -> Credentials:
        # A node's processes call each other on loopback.
        identity = self._authority.issue([ip, "127.0.0.1", "localhost"])
        return {
            "token": self._token,
            "authority": self._authority.certificate,
            "certificate": identity.certificate,
            "key": identity.key,
        }

    @property
    def is_ready(self) -> bool:
        return _NAME in self.nodes

    def look(self) -> str | None:
        """Brings `nodes` up to date. Returns why it must be started anew, if so."""
        listing = self._node.temp / "nodes.json"
        if listing.exists() and (listed_at := listing.stat().st_mtime_ns) != self._listed_at:
            self.nodes = json.loads(listing.read_bytes())
            self._deadline, self._listed_at = time.monotonic() + _SILENT_SECONDS, listed_at
        if self._node.has_ended:
            return f"Ray's head ended: {self._node.last_words()} Its output is in {self._node.log}."
        if time.monotonic() > self._deadline or (self._listed_at and not self.is_ready):
            return "Ray's head stopped answering."
        return None

    def stop(self) -> None:
        self._node.stop()
