"""Stagecut as docker/compose.yaml runs it, on a PostgreSQL and a Redis server of the test's own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil

from tests.support.site import Site, give_up, is_alive, wait_for

PRODUCTION = bool(os.environ.get("STAGECUT_TEST_PRODUCTION"))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class ProductionSite(Site):
    command = ("web", "--processes", "2")

    def __init__(self, folder, workers=1, **settings):
        super().__init__(folder, **{"LOG_FORMAT": "json", **settings})
        self._workers, self.broker, self.database = [None] * workers, None, None
        self._database_port, self._broker_port = free_port(), free_port()
        self.environment["DATABASE_URL"] = (
            f"postgres://test@127.0.0.1:{self._database_port}/postgres"
        )
        self.environment["BROKER_URL"] = f"redis://127.0.0.1:{self._broker_port}/0"

    def _postgres(self, name, *arguments):
        found = shutil.which(name) or max(
            Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None
        )
        if not found or not shutil.which("redis-server"):
            give_up("This needs the programs of PostgreSQL and Redis.")
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        user = "postgres" if os.geteuid() == 0 else None
        subprocess.run(
            [found, "-D", self._cluster, *arguments], user=user, cwd="/", check=True, **quiet
        )

    def __enter__(self):
        self._cluster = Path(tempfile.mkdtemp(prefix="stagecut-postgres-"))
        if os.geteuid() == 0:
            shutil.chown(self._cluster, "postgres")
        self._postgres("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.restart_database()
        return super().__enter__()

    def restart_database(self):
        options = f"-h 127.0.0.1 -p {self._database_port} -k '' -c fsync=off"
        self._postgres("pg_ctl", "-w", "-m", "fast", "-o", options, "restart")

    def heal(self):
        if self.broker is None or self.broker.poll() is not None:
            options = (
                "--bind",
                "127.0.0.1",
                "--port",
                self._broker_port,
                "--save",
                "",
                "--logfile",
                os.devnull,
            )
            self.broker = self.spawn(*options, program=["redis-server"])
            wait_for(lambda: listens(self._broker_port))
        super().heal()
        self._workers = [
            own if own and own.poll() is None else self.spawn("worker") for own in self._workers
        ]

    def __exit__(self, *_):
        for process in (*self._workers, self.process):
            process.send_signal(signal.SIGTERM)
        for process in (*self._workers, self.process):
            process.wait(60)
        self.broker.kill()
        self.broker.wait()
        self._postgres("pg_ctl", "-m", "immediate", "stop")
        shutil.rmtree(self._cluster)

    def web_processes(self):
        return [psutil.Process(self.process.pid), *super().descendants()]

    def descendants(self):
        return [p for worker in self.workers() for p in (worker, *worker.children(recursive=True))]

    def workers(self):
        running = (psutil.Process(own.pid) for own in self._workers if own.poll() is None)
        return list(filter(is_alive, running))


def make_site(folder, workers=1, **settings):
    """`workers` counts only where they run apart from the web server."""
    return ProductionSite(folder, workers, **settings) if PRODUCTION else Site(folder, **settings)
