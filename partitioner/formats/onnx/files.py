"""ONNX files, with external data from beside them and from nowhere else.

A large model's weights stay where they are. In memory, each is external data whose location is
its file's real path from `ROOT`, since ONNX Runtime follows no link out of a model's folder.
"""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from partitioner import limits
from partitioner.errors import StagecutError
from partitioner.formats.base import damaged, unsafe
from partitioner.formats.onnx import weights_file
from partitioner.formats.onnx.skeleton import MOST_READ_BYTES, OWN_FILE, place, read_skeleton
from partitioner.formats.parts import find_beside
from partitioner.runtime.engines.onnxruntime import NARROW_TYPES

ROOT = Path("/")
# Protocol buffers end at 2 GiB.
_MOST_INLINE_BYTES = 1800 * 1024**2
_CHUNK_BYTES, _PAGE_BYTES = 1 << 20, 4096


class Extent(NamedTuple):
    """Where a tensor's values lie."""

    path: Path
    offset: int
    length: int

    def chunks(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for done in range(0, self.length, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, self.length - done))


def read_model(path: Path, name: str) -> Any:
    try:
        if path.stat().st_size > limits.SMALL_MODEL_BYTES:
            model = read_skeleton(path)
        else:
            model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, ValueError) as error:
        raise damaged(name, "an ONNX model", error) from None
    if not model.graph.node or not model.graph.output or not model.opset_import:
        raise damaged(name, "an ONNX model", "its graph, outputs or operator set are missing")
    external = filter(is_external, _stored_tensors(model))
    extents = [(tensor, _find(tensor, path, name)) for tensor in external]
    is_large = sum(extent.length for _, extent in extents) > limits.SMALL_MODEL_BYTES
    # ONNX Runtime takes external data for these alone.
    mappable = {id(tensor): tensor for tensor in _weights(model.graph)}
    for tensor, extent in extents:
        is_wanted = is_large and id(tensor) in mappable and extent.length > MOST_READ_BYTES
        if is_wanted and (location := _location(extent.path)):
            place(tensor, location, extent.offset, extent.length)
        else:
            tensor.raw_data = b"".join(extent.chunks())
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def write_model(model: Any, path: Path) -> None:
    """Weights that are on disk are copied into one file beside it."""
    if not weights_on_disk(model):
        size = sum(len(tensor.raw_data) for tensor in model.graph.initializer)
        is_large, location = size > _MOST_INLINE_BYTES, weights_file(path).name
        onnx.save_model(model, path, save_as_external_data=is_large, location=location)
        return
    written = onnx.ModelProto()
    written.CopyFrom(model)
    with weights_file(path).open("wb") as file:
        for tensor in weights_on_disk(written):
            extent = extent_of(tensor)
            place(tensor, weights_file(path).name, _append(extent, file), extent.length)
    path.write_bytes(written.SerializeToString())


def weights_on_disk(model: Any) -> list[Any]:
    return list(filter(is_external, _weights(model.graph)))


def extent_of(tensor: Any) -> Extent:
    """Of a tensor that `read_model` has left on disk."""
    location, offset, length = (entry.value for entry in tensor.external_data)
    return Extent(ROOT / location, int(offset), int(length))


def _weights(graph: Any) -> Iterator[Any]:
    """Initializers and constants, in loops and branches too."""
    yield from graph.initializer
    for node in graph.node:
        if holds_tensor(node):
            yield node.attribute[0].t
        for inner in subgraphs(node):
            yield from _weights(inner)


def holds_tensor(node: Any) -> bool:
    is_constant = node.op_type == "Constant" and node.output and node.attribute
    return bool(is_constant and node.attribute[0].HasField("t"))


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _location(path: Path) -> str | None:
    """A protocol buffer can only name a path that is UTF-8."""
    location = str(path.resolve().relative_to(ROOT))
    return location if location == location.encode(errors="replace").decode() else None


def _length(tensor: Any) -> int:
    bits = {number: bits for _, number, bits in NARROW_TYPES.values()}.get(tensor.data_type)
    bits = bits or 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return math.ceil(math.prod(tensor.dims) * bits / 8)


def _append(extent: Extent, file: BinaryIO) -> int:
    """Gives the offset. It is that of a page, so that a runtime can map the values."""
    offset = file.seek(file.tell() + -file.tell() % _PAGE_BYTES)
    file.writelines(extent.chunks())
    return offset


def is_external(tensor: Any) -> bool:
    return bool(tensor.data_location == onnx.TensorProto.EXTERNAL)


def _stored_tensors(message: Any) -> Iterator[Any]:
    """Every tensor, wherever it stands: in graphs, attributes, functions or sparse values."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None and field.name not in ("input", "output", "value_info"):
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _stored_tensors(item)


def _find(tensor: Any, model_path: Path, name: str) -> Extent:
    facts = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePosixPath(facts.get("location", "").replace("\\", "/"))
    if location.is_absolute() or ".." in location.parts:
        raise unsafe(name, f"its weights point outside its own folder, at '{location}'")
    is_own = facts.get("location") == OWN_FILE
    path = model_path if is_own else find_beside(model_path.parent, str(location))
    if path is None:
        raise StagecutError(
            "weights_needed",
            f"'{name}' keeps its weights in the file '{location}', which is missing. Give the "
            "two together.",
        )
    try:
        offset, size = int(facts.get("offset", 0)), path.stat().st_size
        length = int(facts.get("length") or _length(tensor))
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(f"'{location}' ends before the weights of '{tensor.name}' do")
    except (ValueError, KeyError) as error:
        raise damaged(name, "an ONNX model", error) from None
    return Extent(path, offset, length)
