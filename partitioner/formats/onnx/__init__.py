"""ONNX models."""

import functools
import mmap
import re
from pathlib import Path
from typing import TYPE_CHECKING

from partitioner.deferred import Deferred
from partitioner.formats.base import Format, OpenModel, Source, register
from partitioner.formats.parts import files_beside
from partitioner.graph.traits import ONNX_FILE

if TYPE_CHECKING:
    from partitioner.formats.onnx import reader as _reader
else:
    _reader = Deferred("partitioner.formats.onnx.reader")

# How a protocol buffer stores the entry that names a tensor's external file.
_EXTERNAL_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?)([\x00-\x7f])")


@register
class Onnx(Format):
    name, label = "onnx", "ONNX"
    pieces = (ONNX_FILE,)
    default_target = "onnxruntime"
    channels_first = True
    # Protocol buffers have no signature, so this matches the tags of the first fields.
    signatures = (("onnx", rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"),)
    suffixes = (".onnx",)

    def open(self, source: Source) -> OpenModel:
        return _reader.OnnxModel(source)

    def companions(self, path: Path) -> list[Path]:
        stat = path.stat()
        return files_beside(path, _locations(path, stat.st_ino, stat.st_size, stat.st_ctime_ns))


@functools.lru_cache(maxsize=64)
def _locations(path: Path, *_state: int) -> set[bytes]:
    """It takes a pass over the whole file."""
    locations = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in _EXTERNAL_LOCATION.finditer(data):
            low, high = match.groups()
            length = (low[0] & 0x7F) + (high[0] << 7) if low else high[0]
            locations.add(data[match.end() : match.end() + length])
    return locations


def weights_file(path: Path) -> Path:
    """Where a stage that is too large for one file has its weights."""
    return path.with_name(f"{path.name}.data")
