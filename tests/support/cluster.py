"""Two Ray nodes, in network namespaces that have no route out, and with no disk in common."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from partitioner.execution.machines import access
from partitioner.plan import joined
from tests.support.site import ROOT, give_up, wait_for

HOME, FAR = "10.77.0.1", "10.77.0.2"
RAY = Path(sys.executable).with_name("ray")


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Cluster:
    def __enter__(self):
        self._home, self._far = (f"stagecut-{os.getpid()}-{n}" for n in (1, 2))
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", self._home]).returncode:
            give_up("Network namespaces take root and iproute2.")
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove, self._home)
            _ip("netns", "add", self._far)
            stack.callback(self._remove, self._far)
            _ip(
                "-n",
                self._home,
                "link",
                "add",
                "wire",
                "type",
                "veth",
                "peer",
                "wire",
                "netns",
                self._far,
            )
            for space, address in ((self._home, HOME), (self._far, FAR)):
                _ip("-n", space, "address", "add", f"{address}/24", "dev", "wire")
                for device in ("lo", "wire"):
                    _ip("-n", space, "link", "set", device, "up")
            # Short, because Ray puts its sockets there.
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            self.environment = {
                **{k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")},
                "PYTHONPATH": str(ROOT),
                "RAY_USAGE_STATS_ENABLED": "0",
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
                "STAGECUT_DATA_DIR": str(self._folder / "data"),
                "STAGECUT_MACHINE_FOLDER": str(self._folder / "machine"),
                "STAGECUT_RAY_ADDRESS": f"{HOME}:6379",
            }
            head = ("--head", "--port=6379", "--include-dashboard=false", "--disable-usage-stats")
            self._start(self.at_home(), HOME, "near", *head, f"--temp-dir={self._folder}")
            self.start_far_node()
            self._list_as_joined()
            self._stack = stack.pop_all()
        return self

    def _list_as_joined(self):
        """Each node is also a machine, as if it had joined a dashboard with all of Stagecut."""
        facts = {"is_online": True, "memory_bytes": 2**32, "runtimes": ["tf", "onnxruntime"]}
        secret = {k: v for k, v in self.environment.items() if k.startswith("RAY_AUTH")}
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STAGECUT_DATA_DIR", self.environment["STAGECUT_DATA_DIR"])
            joined.publish(joined.Joined(name, **facts) for name in ("far", "near"))
            access.publish(access.Access(f"{HOME}:6379", secret))

    def __exit__(self, *_):
        for space in (self._far, self._home):
            self._kill(space)
        self._stack.close()

    def at_home(self):
        return ["ip", "netns", "exec", self._home]

    def start_far_node(self):
        # Its own temporary folder hides the test's files. A checkout in there must stay visible.
        hidden = Path(tempfile.gettempdir())
        folders = list(hidden.glob("pytest-of-*")) if ROOT.is_relative_to(hidden) else [hidden]
        script = "".join(f'mount -t tmpfs none "{folder}" && ' for folder in folders) + 'exec "$@"'
        prefix = ["ip", "netns", "exec", self._far, "sh", "-c", script, "sh"]
        self._start(prefix, FAR, "far", f"--address={HOME}:6379")

    def _start(self, prefix, address, resource, *options):
        offered = json.dumps({resource: 1, joined.Joined(resource).resource: 1000})
        own = (f"--node-ip-address={address}", f"--resources={offered}", "--num-cpus=0")
        command = [*prefix, RAY, "start", *own, "--object-store-memory=100000000", *options]
        with (self._folder / "start.log").open("w") as log:
            code = subprocess.run(command, env=self.environment, stdout=log, stderr=log).returncode
        assert code == 0, (self._folder / "start.log").read_text()

    def processes(self, space=None):
        """All of them were started here, since the namespace is this cluster's own."""
        listed = subprocess.check_output(["ip", "netns", "pids", space or self._far], text=True)
        found = []
        for pid in listed.split():
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(pid)))
        return found

    def lose_far_node(self):
        self._kill(self._far)

    def set_wire(self, state):
        _ip("-n", self._far, "link", "set", "wire", state)

    def _kill(self, space):
        def none_left():
            left = self.processes(space)
            for process in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return not left

        wait_for(none_left, 30)

    def _remove(self, space):
        self._kill(space)
        _ip("netns", "delete", space)
