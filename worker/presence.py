"""Which workers on this machine have died, known at once and without waiting for a heartbeat."""

import fcntl
import socket
from pathlib import Path
from typing import IO

from django.conf import settings


def _folder() -> Path:
    """By host, because locks on a shared disk may not reach other machines."""
    folder: Path = settings.DATA_DIR / "workers" / socket.gethostname()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def announce(name: str) -> IO[str]:
    """The system releases the lock when this process ends, however it does."""
    aside = _folder() / f".{name}"
    file = aside.open("w")
    fcntl.flock(file, fcntl.LOCK_EX)
    aside.rename(_folder() / name)
    return file


def collect_dead() -> list[str]:
    dead = []
    for path in _folder().glob("[!.]*"):
        try:
            with path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
        except (BlockingIOError, FileNotFoundError):
            continue
        dead.append(path.name)
    return dead
