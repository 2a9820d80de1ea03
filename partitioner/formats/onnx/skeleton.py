"""Parses an ONNX file without the weights that it holds.

Protocol buffers only parse a message whole. So the file is walked field by field first, and each
large tensor's values give way to their place in the file, written as external data.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx

# The location of weights that lie in the model's own file.
OWN_FILE = "."
# Shapes may depend on the values of smaller tensors.
MOST_READ_BYTES = 8192
_MOST_DEPTH = 100  # as in protobuf's own parser
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_TENSOR = onnx.TensorProto.DESCRIPTOR
# Packed floats are the same bytes as raw ones.
_VALUES = [_TENSOR.fields_by_name[key].number for key in ("raw_data", "float_data", "double_data")]


class _Field(NamedTuple):
    """It begins with its tag. `content` is what follows the length, if it has one."""

    number: int
    start: int
    tag_end: int
    content: range | None
    end: int


def read_skeleton(path: Path) -> Any:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        hollow = _message(data, range(len(data)), onnx.ModelProto.DESCRIPTOR, 0)
    return onnx.load_model_from_string(hollow)


def place(tensor: Any, location: str, offset: int, length: int) -> None:
    del tensor.external_data[:]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def _message(data: mmap.mmap, span: range, kind: Any, depth: int) -> bytes:
    if depth > _MOST_DEPTH:
        raise ValueError("its messages are nested too deeply")
    if kind is _TENSOR:
        return _tensor(data, span)
    result = bytearray()
    for field in _fields(data, span):
        inner = getattr(kind.fields_by_number.get(field.number), "message_type", None)
        if inner and field.content and len(field.content) > MOST_READ_BYTES:
            content = _message(data, field.content, inner, depth + 1)
            result += data[field.start : field.tag_end] + _as_varint(len(content)) + content
        else:
            result += data[field.start : field.end]
    return bytes(result)


def _tensor(data: mmap.mmap, span: range) -> bytes:
    holding = (field for field in _fields(data, span) if field.number in _VALUES)
    values = next(holding, None)
    if values is None or not values.content or next(holding, None):
        return data[span.start : span.stop]
    rest = data[span.start : values.start] + data[values.end : span.stop]
    tensor = onnx.TensorProto.FromString(rest)
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        place(tensor, OWN_FILE, values.content.start, len(values.content))
    return bytes(tensor.SerializeToString())


def _fields(data: mmap.mmap, span: range) -> Iterator[_Field]:
    start = span.start
    while start < span.stop:
        tag, tag_end = _read_varint(data, start)
        content, wire_type = None, tag & 7
        if wire_type == _VARINT:
            _, end = _read_varint(data, tag_end)
        elif wire_type == _DELIMITED:
            length, begin = _read_varint(data, tag_end)
            content = range(begin, end := begin + length)
        elif wire_type in _FIXED_BYTES:
            end = tag_end + _FIXED_BYTES[wire_type]
        else:
            raise ValueError(f"the field at byte {start:,} is of no known type")
        if tag >> 3 == 0 or end > span.stop:
            raise ValueError(f"the field at byte {start:,} is not whole")
        yield _Field(tag >> 3, start, tag_end, content, end)
        start = end


def _read_varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, start + index + 1
    raise ValueError(f"the number at byte {start:,} is not whole")


def _as_varint(value: int) -> bytes:
    result = bytearray()
    while value >= 0x80:
        result.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*result, value])
