"""A real site and the machines that join it, each in a network namespace that has no route out.

    lab.site, lab.owner         the site, whose `url` works from the test, and its administrator
    lab.at_home(), lab.environment      a prefix and an environment for commands on its computer
    lab.run("benchmark", ...)   a `stagecut` command there
    lab.forward(port)           makes another server on its loopback reachable from the test
    lab.kill(name), lab.rejoin(name), lab.set_wire(name, "down"), lab.until(name, "online")

A machine has only what its join line would install. It sees no data folder and no Stagecut.
"""

import contextlib
import ctypes
import importlib.metadata
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
from packaging.requirements import Requirement

from tests.support.site import ROOT, STAGECUT, Site, give_up, is_alive, wait_for

HOME = "10.78.0.1"
ENGINES = ("onnxruntime", "ai-edge-litert", "openvino")
INSTALLED = ("ray", "numpy", "starlette", "uvicorn", "ml-dtypes", *ENGINES)
# The fixture `lab`: each machine's memory, and its link's megabits a second.
SHARED = {"big": ("3GB", 400), "small": ("1.5GB", 100)}


def _ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def bare_python(folder, packages=INSTALLED):
    """A virtual environment with links to these of our packages, and to what they require. It is
    of the system's Python if that differs from ours only in its patch version."""
    base = shutil.which(f"python3.{sys.version_info.minor}", path="/usr/bin") or sys.executable
    subprocess.run([base, "-m", "venv", "--without-pip", folder], check=True)
    (target,), ours = folder.glob("lib/*/site-packages"), Path(sysconfig.get_path("purelib"))
    names = list(packages)
    for name in names:
        package = importlib.metadata.distribution(name)
        for needed in map(Requirement, package.requires or ()):
            if needed.name not in names and (not needed.marker or needed.marker.evaluate()):
                names.append(needed.name)
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (target / top).exists():
                (target / top).symlink_to(ours / top)
    return folder / "bin"


def _relay(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(2**18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


@dataclass
class Computer:
    space: str
    address: str
    folder: Path
    id: int = 0
    line: str = ""
    process: subprocess.Popen | None = None

    @property
    def output(self):
        return (self.folder / "output.log").read_text()


class Lab:
    def __init__(self, machines=SHARED, listens=True, **settings):
        self._wanted, self.machines = machines, {}
        self._settings = {"MACHINES_ADDRESS": HOME if listens else "", **settings}
        self._home = f"stagecut-{os.getpid()}-{secrets.token_hex(2)}"

    def __enter__(self):
        if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", self._home]).returncode:
            give_up("Network namespaces take root and iproute2.")
        self._stack = stack = contextlib.ExitStack()
        try:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-")))
            stack.callback(self._remove_rays_files)
            stack.callback(self._remove, self._home)
            _ip(f"-n {self._home} link add switch type bridge")
            _ip(f"-n {self._home} address add {HOME}/24 dev switch")
            for device in ("lo", "switch"):
                _ip(f"-n {self._home} link set {device} up")
            self._inside = stack.enter_context(ThreadPoolExecutor(1, initializer=self._move_home))
            self._python = bare_python(self.folder / "python")
            self._start_site()
            for name, (memory, mbps) in self._wanted.items():
                self.add(name, memory, mbps, wait=False)
            self.until_all_online()
        except BaseException:
            stack.close()
            raise
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _start_site(self):
        (self.folder / "site").mkdir()
        # The same port on both sides, so that the URLs that the site gives work from the test.
        self.site = Site(self.folder / "site", port=self.forward(), **self._settings)
        self.site.program = [*self.at_home(), *STAGECUT]
        self.environment = self.site.environment
        for name in [name for name in self.environment if name.lower().endswith("_proxy")]:
            del self.environment[name]
        self._stack.enter_context(self.site)
        self.owner = self._stack.enter_context(self.site.client("admin"))

    def _move_home(self):
        with Path("/run/netns", self._home).open() as space:
            assert ctypes.CDLL(None).setns(space.fileno(), 0) == 0

    def socket_at_home(self):
        return self._inside.submit(socket.socket).result()

    def forward(self, port=None):
        """A port on the test's loopback that leads to `port` on the site's, or to the same one."""
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
        own = listener.getsockname()[1]

        def serve(outer):
            with outer, self.socket_at_home() as inner, contextlib.suppress(OSError):
                inner.connect(("127.0.0.1", port or own))
                for end in (outer, inner):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_relay, args=[outer, inner], daemon=True).start()
                _relay(inner, outer)

        def accept():
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return own

    def at_home(self):
        return ["ip", "netns", "exec", self._home]

    def run(self, *arguments):
        return self.site.run(*map(str, arguments))

    def computer(self, name, mbps=None):
        """Wired to the site's, and not yet added to it."""
        number = len(self.machines) + 2
        space, port = f"{self._home}-{number}", f"port{number}"
        made = self.machines[name] = Computer(space, f"10.78.0.{number}", self.folder / space)
        made.folder.mkdir()
        _ip(f"netns add {space}")
        self._stack.callback(self._remove, space)
        _ip(f"-n {self._home} link add {port} type veth peer wire netns {space}")
        _ip(f"-n {self._home} link set {port} master switch up")
        _ip(f"-n {space} address add {made.address}/24 dev wire")
        for device in ("lo", "wire"):
            _ip(f"-n {space} link set {device} up")
        if mbps:
            self.set_rate(name, mbps)
        return made

    def set_rate(self, name, mbps):
        computer = self.machines[name]
        port = f"port{computer.address.rpartition('.')[2]}"
        for space, device in ((self._home, port), (computer.space, "wire")):
            shape = f"root tbf rate {mbps}mbit burst {max(32, round(mbps))}kb latency 50ms"
            command = f"tc -n {space} qdisc replace dev {device} {shape}"
            subprocess.run(command.split(), check=True)

    def add(self, name, memory=None, mbps=None, wait=True):
        computer, added = self.computer(name, mbps), self.owner.create("machines/", name=name)
        computer.id = added["id"]
        computer.line = added["join"] + (f" --memory {memory}" if memory else "")
        self.rejoin(name, wait)
        return computer

    def on(self, name, line, **options):
        """Starts a shell line on that computer."""
        computer, temp = self.machines[name], Path(tempfile.gettempdir())
        hidden = [self.site.folder, *(f for f in temp.glob("pytest-of-*") if f not in ROOT.parents)]
        # Ray puts its driver's working folder on the path of every process that it starts.
        hidden += [ROOT / package for package in ("partitioner", "webapp", "worker", "tests")]
        mounts = "".join(f"mount -t tmpfs none {shlex.quote(str(f))} && " for f in hidden)
        return subprocess.Popen(
            ["ip", "netns", "exec", computer.space, "sh", "-c", f"{mounts}exec {line}"],
            env={"HOME": str(computer.folder), "PATH": f"{self._python}:/usr/bin:/bin"},
            cwd=computer.folder,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options},
        )

    def rejoin(self, name, wait=True):
        """Runs its line, unless that runs."""
        computer = self.machines[name]
        if not computer.process or computer.process.poll() is not None:
            if computer.process:
                self.until(name, "offline", "waiting")
            with (computer.folder / "output.log").open("a") as log:
                computer.process = self.on(name, computer.line, stdout=log)
        if wait:
            self.until(name, "online")

    def machine(self, name):
        return self.owner.get(f"machines/{self.machines[name].id}/").json()

    def until(self, name, *states):
        computer = self.machines[name]

        def reached():
            assert "online" not in states or computer.process.poll() is None
            threading.Event().wait(0.4)
            return (machine := self.machine(name))["state"] in states and machine

        try:
            return wait_for(reached, 240)
        except AssertionError:
            said = f"{self.machine(name)}\n{computer.output}\n{self.site.log.read_text()[-3000:]}"
            raise AssertionError(f"'{name}' never was {states}: {said}") from None

    def until_all_online(self):
        for name in self._wanted:
            self.until(name, "online")

    def processes(self, name=None):
        """All that run on that computer, or on the site's. The namespaces are this lab's own."""
        return self._processes(self.machines[name].space if name else self._home)

    def _processes(self, space):
        found = []
        for pid in subprocess.check_output(["ip", "netns", "pids", space], text=True).split():
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(pid)))
        return [process for process in found if process.pid != os.getpid() and is_alive(process)]

    def kill(self, name):
        """As when its power fails."""
        self._kill(self.machines[name].space)
        self.machines[name].process.wait()

    def set_wire(self, name, state):
        _ip(f"-n {self.machines[name].space} link set wire {state}")

    def _kill(self, space):
        def none_left():
            for process in (left := self._processes(space)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            return not left

        wait_for(none_left, 30)

    def _remove(self, space):
        self._kill(space)
        _ip(f"netns delete {space}")

    def _remove_rays_files(self):
        """A node that was killed leaves them until its next start."""
        for link in self.folder.glob("**/ray"):
            if link.is_symlink() and link.readlink().name.startswith("stagecut-ray-"):
                shutil.rmtree(link.readlink(), ignore_errors=True)
