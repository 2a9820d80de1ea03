"""Writes a file whole or not at all."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def written_aside(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file that takes the place of `path` once it is whole. Until then, `path` is untouched."""
    given = Path(path)
    if given.exists() and not given.is_file():  # such as /dev/stdout
        yield given
        return
    try:
        target = given.resolve()
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        with tempfile.TemporaryDirectory(prefix=".stagecut-", dir=target.parent) as folder:
            yield (aside := Path(folder) / given.name)
            with aside.open("rb") as file:
                os.fsync(file.fileno())  # some file systems only now find the disk full
            if target.exists():
                shutil.copymode(target, aside)
            aside.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(given)) from None
