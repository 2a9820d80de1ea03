"""Stagecut as real processes, and a client for its API."""

import contextlib
import fcntl
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosedOK
from websockets.sync.client import connect

ROOT = Path(__file__).parents[2]
PASSWORD = "a test password"
STAGECUT = [sys.executable, "-m", "webapp.cli"]


def wait_for(condition, seconds=120):
    """It asks less often as time passes, since asking takes the cores from what is awaited."""
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "the condition never held"
        time.sleep(min(0.25, max(0.05, waited / 20)))
    return value


def is_alive(process):
    """A process shows as a zombie once its first thread ends, while others still hold its files."""
    try:
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.NoSuchProcess:
        return False


def stagecut(*arguments, **options):
    command = [*STAGECUT, *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, capture_output=True, text=True, env=environment, **options)


def give_up(reason):
    """For what this machine lacks. In CI, nothing may be lacking."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


class Site:
    """`stagecut up`."""

    command = ("up",)

    def __init__(self, folder, password=PASSWORD, port=0, program=STAGECUT, **settings):
        self.folder, self.port, self.program = folder, port, program
        self.data, self.log = folder / "data", folder / "server.log"
        own = ("DATABASE_URL", "BROKER_URL", "STAGECUT_CACHE_DIR", "PYTHONPATH")
        self.environment = {
            **{name: value for name, value in os.environ.items() if name not in own},
            **({"PYTHONPATH": str(ROOT)} if program is STAGECUT else {}),
            "STAGECUT_DATA_DIR": str(self.data),
            "STAGECUT_ADMIN_PASSWORD": password or "",
            "STAGECUT_CUSTOM_MODULES": "tests.support.custom_layers" * (program is STAGECUT),
            **{f"STAGECUT_{name}": str(value) for name, value in settings.items()},
        }
        self.process = None

    def spawn(self, *arguments, program=None):
        with self.log.open("a") as output:
            return subprocess.Popen(
                [*(program or self.program), *map(str, arguments)],
                env=self.environment,
                cwd=self.folder,
                stdout=output,
                stderr=output,
                # A background shell would pass on that it ignores Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def run(self, *arguments):
        command, options = [*self.program, *arguments], {"capture_output": True, "text": True}
        done = subprocess.run(command, env=self.environment, cwd=self.folder, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def shell(self, script):
        """For rows that no request can make. Returns what the script prints."""
        return self.run("manage", "shell", "--verbosity", "0", "--command", script)

    def heal(self):
        """Start whatever is not running, as a service manager would."""
        if self.process and self.process.poll() is None:
            return
        self.log.touch()
        starts = self.log.read_text().count("Ctrl-C")
        self.process = self.spawn(*self.command, "--port", self.port)
        wait_for(lambda: self.log.read_text().count("Ctrl-C") > starts or self.process.poll())
        assert self.process.poll() is None, self.log.read_text()
        self.port = int(re.findall(r"at http://127\.0\.0\.1:(\d+)", self.log.read_text())[-1])
        self.url = f"http://127.0.0.1:{self.port}"
        httpx.get(f"{self.url}/healthz", timeout=60, trust_env=False).raise_for_status()

    def __enter__(self):
        self.heal()
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    def web_processes(self):
        return [psutil.Process(self.process.pid)]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def workers(self):
        return wait_for(lambda: list(filter(is_alive, psutil.Process(self.process.pid).children())))

    def worker(self):
        """The one with a job, if any has."""
        return max(self.workers(), key=lambda worker: len(worker.children(recursive=True)))

    def model_processes(self):
        """The children of the workers' fork servers."""
        servers = (server for worker in self.workers() for server in worker.children())
        return [child for server in servers for child in server.children()]

    @contextlib.contextmanager
    def holding_jobs(self):
        """No job gets past its start, as while a measurement has the cores."""
        # A test that plays a second machine leaves that one's lock here too.
        paths = list((self.data / "workers").glob("cores-*.lock"))
        assert paths, "no job has run yet"
        with contextlib.ExitStack() as held:
            for path in paths:
                fcntl.flock(held.enter_context(path.open()), fcntl.LOCK_EX)
            yield

    def client(self, user):
        return Client(self.url, self.run("token", user, "--create-user"))


class Client(httpx.Client):
    def __init__(self, url, token):
        self.authorization = {"Authorization": f"Bearer {token}"}
        self.socket_url = url.replace("http", "ws") + "/ws/jobs/{}/?after={}"
        super().__init__(
            base_url=f"{url}/api/v1/", headers=self.authorization, timeout=60, trust_env=False
        )

    def create(self, path, files=None, **body):
        response = self.post(path, files=files, data=body) if files else self.post(path, json=body)
        assert response.status_code == 201, response.text
        return response.json()

    def job(self, job_id):
        return self.get(f"jobs/{job_id}/").json()

    def events(self, job_id, after=0):
        url = self.socket_url.format(job_id, after)
        opening = connect(url, additional_headers=self.authorization, proxy=None)
        with opening as socket, contextlib.suppress(ConnectionClosedOK):
            while True:
                yield json.loads(socket.recv(timeout=120))

    def until(self, job_id, event_type):
        return next(event for event in self.events(job_id) if event["type"] == event_type)

    def finished(self, job_id, state="succeeded"):
        self.until(job_id, "finished")
        job = self.job(job_id)
        assert job["state"] == state, job["error"]
        return job

    def imported(self, model):
        """Import a zoo model by name, or a file, and return its id."""
        if isinstance(model, Path):
            made = self.create("models/", files={"file": (model.name, model.read_bytes())})
        else:
            made = self.create("models/", zoo=model)
        self.finished(made["job"])
        return made["id"]

    def start(self, kind, model_id, params=None, **plan):
        plan_id = self.create("plans/", model=model_id, **plan)["id"]
        return self.create("jobs/", kind=kind, plan=plan_id, params=params or {})["id"]
