"""A folder as a zip that is never written whole, so that its large files are stored once.

The zip is a row of parts: each large file as it is, and between them the rest of its bytes.
"""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from partitioner.files import link_or_copy
from partitioner.progress import Progress

_LARGE_BYTES = _CHUNK_BYTES = 1 << 20


class ZipPart(NamedTuple):
    """`member` is the name in the zip of a large file, and empty for what lies between those."""

    member: str
    path: Path


class _Frame(io.FileIO):
    """Leaves a hole for whatever is written while it `skips`."""

    skips = False

    def write(self, content: Any) -> int:
        if not self.skips:
            return super().write(content)
        self.seek(len(content), io.SEEK_CUR)
        return len(content)


def zip_in_parts(folder: Path, progress: Progress) -> Iterator[ZipPart]:
    """The new parts are written beside the folder. Nothing is deflated, as weights hardly are."""
    scratch, holes = Path(tempfile.mkdtemp(dir=folder.parent)), []
    with _Frame(scratch / "frame", "w+") as frame:
        with zipfile.ZipFile(frame, "w") as archive:
            for path in sorted(filter(Path.is_file, folder.rglob("*"))):
                entry = zipfile.ZipInfo.from_file(path, path.relative_to(folder))
                with path.open("rb") as file, archive.open(entry, "w") as member:
                    start, frame.skips = frame.tell(), entry.file_size >= _LARGE_BYTES
                    while chunk := file.read(_CHUNK_BYTES):
                        progress.check()
                        member.write(chunk)
                    if frame.skips:
                        holes.append((start, frame.tell(), ZipPart(entry.filename, path)))
                    frame.skips = False
        position = 0
        for start, end, part in [*holes, (frame.seek(0, io.SEEK_END), 0, None)]:
            frame.seek(position)
            between = scratch / str(position)
            between.write_bytes(frame.read(start - position))
            yield ZipPart("", between)
            if part:
                yield part
            position = end


def unpack(parts: Sequence[ZipPart], folder: Path) -> None:
    linked = {part.member: part.path for part in parts if part.member}
    with tempfile.TemporaryFile(dir=folder.parent) as frame:
        for member, path in parts:
            if member:
                frame.seek(path.stat().st_size, io.SEEK_CUR)
            else:
                with path.open("rb") as file:
                    shutil.copyfileobj(file, frame)
        with zipfile.ZipFile(frame) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if name not in linked])
    for member, path in linked.items():
        (folder / member).parent.mkdir(parents=True, exist_ok=True)
        # Not symbolic, since ONNX Runtime follows none to a stage's weights.
        link_or_copy(path, folder / member)
