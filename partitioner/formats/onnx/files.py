"""ONNX files, with external data from beside them and from nowhere else."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from partitioner.errors import StagecutError
from partitioner.formats.base import damaged, unsafe
from partitioner.formats.onnx import weights_file
from partitioner.formats.parts import find_beside

# Protocol buffers end at 2 GiB.
_MOST_INLINE_BYTES = 1800 * 1024**2


def read_model(path: Path, name: str) -> Any:
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (DecodeError, ValueError) as error:
        raise damaged(name, "an ONNX model", error) from None
    if not model.graph.node or not model.graph.output or not model.opset_import:
        raise damaged(name, "an ONNX model", "its graph, outputs or operator set are missing")
    for tensor in _stored_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _read_external(tensor, path.parent, name)
    return model


def write_model(model: Any, path: Path) -> None:
    large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _MOST_INLINE_BYTES
    onnx.save_model(model, path, save_as_external_data=large, location=weights_file(path).name)


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _stored_tensors(message: Any) -> Iterator[Any]:
    """Every tensor, wherever it stands: in graphs, attributes, functions or sparse values."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None and field.name not in ("input", "output", "value_info"):
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _stored_tensors(item)


def _read_external(tensor: Any, folder: Path, name: str) -> None:
    facts = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePosixPath(facts.get("location", "").replace("\\", "/"))
    if location.is_absolute() or ".." in location.parts:
        raise unsafe(name, f"its weights point outside its own folder, at '{location}'")
    path = find_beside(folder, str(location))
    if path is None:
        raise StagecutError(
            "weights_needed",
            f"'{name}' keeps its weights in the file '{location}', which is missing. Put the two "
            "in one folder or zip.",
        )
    try:
        offset, size = int(facts.get("offset", 0)), path.stat().st_size
        length = int(facts.get("length", size - offset))
        if not 0 <= offset <= offset + length <= size:
            raise ValueError(f"'{location}' ends before the weights of '{tensor.name}' do")
    except ValueError as error:
        raise damaged(name, "an ONNX model", error) from None
    with path.open("rb") as file:
        file.seek(offset)
        tensor.raw_data = file.read(length)
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]
