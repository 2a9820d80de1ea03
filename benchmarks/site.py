"""A server and worker for the benchmarks, on loopback."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

PASSWORD = "only for benchmarks"
_STAGECUT = (sys.executable, "-m", "webapp.cli")


@dataclass(frozen=True)
class Site:
    folder: Path
    url: str
    pid: int
    api: httpx.Client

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

    def inside(self, function: str, *arguments: Any) -> subprocess.Popen[str]:
        """Call a function of benchmarks.inside in a process that has the site's database."""
        code = f"from benchmarks import inside; inside.{function}(*{arguments!r})"
        command = [*_STAGECUT, "manage", f"--data-dir={self.folder}", "shell", "-v0", "-c", code]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


@contextmanager
def running_site() -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        data, settings = f"--data-dir={folder}", os.environ | {"STAGECUT_ADMIN_PASSWORD": PASSWORD}
        command = [*_STAGECUT, "up", "--port=0", data]
        with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                (url,) = re.findall(r"http://[\d.:]+", server.stdout.readline())
                token = subprocess.check_output([*_STAGECUT, "token", "admin", data], text=True)
                headers = {"Authorization": f"Bearer {token.strip()}"}
                api = httpx.Client(
                    base_url=f"{url}/api/v1/", headers=headers, timeout=300, trust_env=False
                )
                yield Site(Path(folder), url, server.pid, api)
            finally:
                server.terminate()
