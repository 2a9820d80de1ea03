"""The files that a machine keeps, by their SHA-256. This runs there, with no Stagecut to import.

Each user of the store has a folder of hard links. So a file with one link is held by nobody.
"""

import contextlib
import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

# The machine's other programs need the disk too.
SPARE_BYTES = 100 * 10**6


class Store:
    """`own` is this user's folder, which others clear away once its process has ended."""

    def __init__(self, root: Path, most_bytes: float) -> None:
        self._root, self._most_bytes = root, most_bytes
        self._files, self._users = root / "files", root / "users"
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self._files, self._users):
            folder.mkdir(exist_ok=True)
        with self._turn():
            self.own = Path(tempfile.mkdtemp(dir=self._users))
            self._claim = os.open(self.own, os.O_RDONLY)
            fcntl.flock(self._claim, fcntl.LOCK_EX)
        self._arriving: dict[str, tuple[IO[bytes], Any]] = {}

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with (self._root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def others(self) -> list[Path]:
        """The folders of users that are alive. The rest are removed."""
        alive = []
        with self._turn():
            for folder in set(self._users.iterdir()) - {self.own}:
                with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
                    stack.callback(os.close, claim := os.open(folder, os.O_RDONLY))
                    try:
                        fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        alive.append(folder)
                    else:
                        shutil.rmtree(folder, ignore_errors=True)
        return alive

    def hold(self, sizes: Mapping[str, int]) -> list[str]:
        """Keep those that are here. Make room for the others, and give their digests."""
        self.others()
        with self._turn():
            missing = [digest for digest in sizes if not self._hold(digest)]
            self._make_room(sum(sizes[digest] for digest in missing))
        return missing

    def _hold(self, digest: str) -> bool:
        try:
            os.utime(self._files / digest)
        except FileNotFoundError:
            return False
        with contextlib.suppress(FileExistsError):
            os.link(self._files / digest, self.own / digest)
        return True

    def _make_room(self, needed: int) -> None:
        stored = {path: path.stat() for path in self._files.iterdir()}
        unheld = {path: facts for path, facts in stored.items() if facts.st_nlink == 1}
        free = shutil.disk_usage(self._root).free - SPARE_BYTES
        most = max(0, free + sum(facts.st_size for facts in unheld.values()))
        if needed > most:
            said = f"The files take {needed / 1e6:,.1f} MB, and {most / 1e6:,.1f} MB is available"
            raise OSError(errno.ENOSPC, said)
        room = min(free, self._most_bytes - sum(facts.st_size for facts in stored.values()))
        for path in sorted(unheld, key=lambda path: unheld[path].st_mtime_ns):
            if room < needed:
                path.unlink()
                room += unheld[path].st_size

    def append(self, digest: str, chunk: bytes, is_last: bool) -> None:
        aside = self.own / f"{digest}.part"
        if digest not in self._arriving:
            self._arriving[digest] = aside.open("wb"), hashlib.sha256()
        file, seen = self._arriving[digest]
        file.write(chunk)
        seen.update(chunk)
        if not is_last:
            return
        del self._arriving[digest]
        with file:
            file.flush()
            os.fsync(file.fileno())
        if seen.hexdigest() != digest:
            aside.unlink()
            raise ValueError("A file does not have the SHA-256 that it was sent for")
        aside.chmod(0o400)
        with contextlib.suppress(FileExistsError):  # another user was quicker
            os.link(aside.replace(self.own / digest), self._files / digest)

    def lay_out(self, digests: Mapping[str, str]) -> Path:
        """A new folder, which has held files under these names."""
        folder = Path(tempfile.mkdtemp(dir=self.own))
        for name, digest in digests.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(self.own / digest, folder / name)
        return folder

    def drop_damaged(self) -> None:
        for path in self._files.iterdir():
            if (self.own / path.name).exists():
                with path.open("rb") as file:
                    if hashlib.file_digest(file, "sha256").hexdigest() != path.name:
                        path.unlink()
