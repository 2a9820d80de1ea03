"""The Ray actor that keeps files on a machine, and runs one Python process there at a time.

It is sent by value, with the store, so it may import only those and what comes with Ray.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from partitioner.execution.machines.store import Store

DEFAULT_CACHE_GB = 20
# A process whose driver is cut off must not keep the memory that its successor needs.
_LEASE_SECONDS = 45.0
_WATCHING_SECONDS = 0.1
# Ray ends an actor without warning. Its pipe then closes, and this ends the whole process group.
_SWEEP = 'read _; rm -rf "$0"; kill -s KILL 0'


class Node:
    def open(self, kept: tuple[str, ...], forced: Mapping[str, str]) -> None:
        """Processes get the variables whose names start as one of `kept`, and the `forced` ones."""
        folder = os.environ.get("STAGECUT_MACHINE_FOLDER") or Path.home() / ".cache" / "stagecut"
        most = float(os.environ.get("STAGECUT_MACHINE_CACHE_GB") or DEFAULT_CACHE_GB) * 1e9
        self._store = Store(Path(folder).absolute() / "cache", most)
        self._sweeper = subprocess.Popen(
            ["sh", "-c", _SWEEP, self._store.own], stdin=subprocess.PIPE, process_group=0
        )
        own = {name: value for name, value in os.environ.items() if name.startswith(kept)}
        own.pop("OMP_NUM_THREADS", None)  # Ray's, for an actor that reserves no core
        self._environment = {**own, **forced, "TMPDIR": str(self._store.own)}
        self._lent = int(os.environ.get("STAGECUT_MACHINE_MEMORY") or 0)

    def now(self) -> float:
        """Also renews the lease."""
        self._heard_at = time.monotonic()
        return self._heard_at

    def hold(self, sizes: Mapping[str, int]) -> list[str]:
        return self._store.hold(sizes)

    def append(self, digest: str, chunk: bytes, is_last: bool) -> None:
        self._store.append(digest, chunk, is_last)

    def lay_out(self, digests: Mapping[str, str], texts: Mapping[str, str]) -> str:
        folder = self._store.lay_out(digests)
        for name, text in texts.items():
            (folder / name).write_text(text, "utf-8")
        return str(folder)

    def drop_damaged(self) -> None:
        self._store.drop_damaged()

    def start(
        self,
        folder: str,
        arguments: Sequence[str],
        given: str,
        environment: Mapping[str, str],
        most_bytes: int | None,
        work: str,
    ) -> None:
        """It reads `given`. `work` is the same for all processes that belong together."""
        own = self._store.own
        (own / "given").write_text(given, "utf-8")
        (own / "work").write_text(work, "utf-8")
        with (
            (own / "given").open("rb") as stdin,
            (own / "output").open("wb") as stdout,
            (own / "errors").open("wb") as stderr,
        ):
            self._process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=folder,
                env={**self._environment, **environment},
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                process_group=self._sweeper.pid,
            )
        self._outgrown: int | None = None
        self.now()
        limit = min(filter(None, (self._lent, most_bytes)), default=None)
        threading.Thread(target=self._watch, args=[self._process, limit], daemon=True).start()

    def _watch(self, process: "subprocess.Popen[bytes]", limit: int | None) -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            watched = psutil.Process(process.pid)
            while process.poll() is None:
                memory = watched.memory_info()
                # Pages that map files, such as the engine's code, are not the stage's own.
                if limit and memory.rss - getattr(memory, "shared", 0) > limit:
                    self._outgrown = limit
                    process.kill()
                if time.monotonic() - self._heard_at > _LEASE_SECONDS:
                    os._exit(1)
                time.sleep(_WATCHING_SECONDS)

    def poll(self) -> dict[str, Any]:
        code, own = self._process.poll(), self._store.own
        return {
            "code": code,
            "output": (own / "output").read_text("utf-8", "replace"),
            "errors": ""
            if code is None
            else (own / "errors").read_text("utf-8", "replace")[-8000:],
            "outgrown": self._outgrown,
            "lent": self._lent,
        }

    def other_work(self) -> list[str]:
        """What the other actors on this machine have started."""
        found = []
        for folder in self._store.others():
            with contextlib.suppress(FileNotFoundError):
                found.append((folder / "work").read_text("utf-8"))
        return found

    def close(self) -> None:
        self._sweeper.communicate()
