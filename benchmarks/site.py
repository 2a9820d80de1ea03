"""A server and worker for the benchmarks, on loopback."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx

PASSWORD = "only for benchmarks"
_STAGECUT = (sys.executable, "-m", "webapp.cli")


class Site:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._start("0")
        command = [*_STAGECUT, "token", "admin", f"--data-dir={folder}"]
        self.token = subprocess.check_output(command, text=True).strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(
            base_url=f"{self.url}/api/v1/", headers=headers, timeout=300, trust_env=False
        )

    def _start(self, port: str) -> None:
        command = [*_STAGECUT, "up", f"--port={port}", f"--data-dir={self.folder}"]
        settings = os.environ | {"STAGECUT_ADMIN_PASSWORD": PASSWORD}
        self._server = subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True)
        assert self._server.stdout is not None
        self.pid = self._server.pid
        self.url: str = re.findall(r"http://[\d.:]+", self._server.stdout.readline())[0]

    def restart(self) -> None:
        self.close()
        self._start(self.url.rpartition(":")[2])

    def close(self) -> None:
        with self._server:
            self._server.terminate()

    def post(self, path: str, **body: Any) -> Any:
        return self.api.post(path, json=body).raise_for_status().json()

    def finished(self, job_id: int) -> Any:
        while not (job := self.api.get(f"jobs/{job_id}/").json())["finished_at"]:
            time.sleep(0.05)
        return job

    def imported(self, path: Path) -> int:
        with path.open("rb") as file:
            model = self.api.post("models/", files={"file": file}).raise_for_status().json()
        assert self.finished(model["job"])["state"] == "succeeded"
        return int(model["id"])

    def partitioned(self, location: str, stages: Any) -> int:
        """The job that has split a model of the zoo or the Hub."""
        source, _, name = location.partition(":")
        model = self.post("models/", **{"hub" if source == "hf" else source: name})
        assert self.finished(model["job"])["state"] == "succeeded"
        plan = self.post("plans/", model=model["id"], stages=stages)
        job = self.finished(self.post("jobs/", kind="partition", plan=plan["id"])["id"])
        assert job["state"] == "succeeded", job["error"]
        return int(job["id"])

    @contextmanager
    def deployed(self, job_id: int, name: str, **load: int) -> Iterator[None]:
        path = f"deployments/{self.post('deployments/', job=job_id, name=name, **load)['id']}/"
        while (deployment := self.api.get(path).json())["state"] == "starting":
            time.sleep(0.2)
        assert deployment["state"] == "ready", deployment["error"]
        yield
        self.api.delete(path).raise_for_status()

    def inside(self, function: str, *arguments: Any) -> subprocess.Popen[str]:
        """Call a function of benchmarks.inside in a process that has the site's database."""
        code = f"from benchmarks import inside; inside.{function}(*{arguments!r})"
        command = [*_STAGECUT, "manage", f"--data-dir={self.folder}", "shell", "-v0", "-c", code]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@contextmanager
def running_site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder))) as site:
        yield site
