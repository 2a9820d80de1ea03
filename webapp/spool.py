"""A request's body on disk. It can be read once, and gives its room back as it is."""

import contextlib
import io
import tempfile
from collections import deque
from typing import IO, Any

from django.conf import settings

_LEAST_SEGMENT_BYTES = 8 * 1024**2
# Segments grow with the body, so that the largest takes about a hundred open files.
_SEGMENT_SHARE = 16


def spare_bytes(size: int) -> int:
    """How much of such a body is on disk twice at a time, while it is read."""
    return min(size, _segment_bytes(size))


def _segment_bytes(before: int) -> int:
    return max(_LEAST_SEGMENT_BYTES, before // _SEGMENT_SHARE)


class Spool(io.RawIOBase):
    """One file would be held whole until the parser had copied all of it."""

    def __init__(self) -> None:
        self.size = 0
        self._segments: deque[IO[bytes]] = deque()
        self._room = 0

    def add(self, chunk: bytes) -> None:
        if self._room <= 0:
            in_memory = 1 if self.size else settings.FILE_UPLOAD_MAX_MEMORY_SIZE
            folder = str(settings.FILE_UPLOAD_TEMP_DIR)
            self._segments.append(tempfile.SpooledTemporaryFile(in_memory, dir=folder))  # noqa: SIM115
            self._room = _segment_bytes(self.size)
        self._segments[-1].write(chunk)
        self._room -= len(chunk)
        self.size += len(chunk)

    def rewind(self) -> None:
        for segment in self._segments:
            segment.seek(0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._segments:
            if chunk := self._segments[0].read(len(buffer)):
                buffer[: len(chunk)] = chunk
                return len(chunk)
            self._segments.popleft().close()
        return 0

    def close(self) -> None:
        for segment in self._segments:
            # Closing writes what is buffered, which a full disk refuses again.
            with contextlib.suppress(OSError):
                segment.close()
        super().close()
