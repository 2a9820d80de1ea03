"""A new zip of some members of a stored one. It is only ever sent, and never written."""

import bisect
import io
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_CHUNK_BYTES = 1 << 20
_PLAIN_FILE = 0o100644 << 16


class _Joined(io.RawIOBase):
    """Several files, read as one. It holds none of them open."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths, self._position = paths, 0
        self._starts = [0, *itertools.accumulate(path.stat().st_size for path in paths)]

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if (index := bisect.bisect_right(self._starts, self._position) - 1) >= len(self._paths):
            return 0
        with self._paths[index].open("rb") as file:
            file.seek(self._position - self._starts[index])
            self._position += (count := file.readinto(buffer))
        return count


class _Tail(io.BytesIO):
    """The end of a file whose first `start` bytes are elsewhere."""

    def __init__(self, start: int) -> None:
        self._start = start

    def tell(self) -> int:
        return self._start + super().tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._start + super().seek(offset - self._start, whence)


def open_stored(paths: Sequence[Path]) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BufferedReader(_Joined(paths)))


class Repacked:
    """The stored zip knows its members' checksums, so the new one's `size` is known at once."""

    def __init__(
        self, stored: zipfile.ZipFile, kept: Sequence[str], added: Mapping[str, bytes]
    ) -> None:
        self._stored, self._added, self._entries = stored, added, list[zipfile.ZipInfo]()
        facts = {info.filename: (info.file_size, info.CRC) for info in map(stored.getinfo, kept)}
        facts |= {name: (len(content), zlib.crc32(content)) for name, content in added.items()}
        position = 0
        for name, (size, checksum) in facts.items():
            entry = zipfile.ZipInfo(name, stored.getinfo(kept[0]).date_time)
            entry.file_size = entry.compress_size = size
            entry.CRC, entry.header_offset, entry.external_attr = checksum, position, _PLAIN_FILE
            position += len(entry.FileHeader()) + size
            self._entries.append(entry)
        with zipfile.ZipFile(tail := _Tail(position), "w") as directory:
            directory.filelist.extend(self._entries)
        self._directory = tail.getvalue()
        self.size = position + len(self._directory)

    def __iter__(self) -> Iterator[bytes]:
        for entry in self._entries:
            if entry.filename in self._added:
                yield entry.FileHeader() + self._added[entry.filename]
                continue
            yield entry.FileHeader()
            with self._stored.open(entry.filename) as member:
                while chunk := member.read(_CHUNK_BYTES):
                    yield chunk
        yield self._directory
