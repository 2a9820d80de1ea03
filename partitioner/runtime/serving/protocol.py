"""Messages of the Open Inference Protocol: JSON, which the bytes of its tensors may follow."""

import hashlib
import json
import math
import struct
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import Feeds, storable

HEADER_LENGTH = "Inference-Header-Content-Length"
# Stagecut's own peers name their bundle in it.
BUNDLE_HEADER = "Stagecut-Bundle"
STATUS_PATH, TRY_PATH = "/stagecut/status", "/stagecut/try"
CONVERSATIONS_PATH = "/stagecut/conversations"

_DTYPES = {
    "BOOL": "bool",
    **{
        f"{sign}INT{bits}": f"{sign.lower()}int{bits}"
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BYTES": "object",
    # The protocol has no names for these.
    "COMPLEX64": "complex64",
    "COMPLEX128": "complex128",
}
_DATATYPES = {dtype: datatype for datatype, dtype in _DTYPES.items()} | {"string": "BYTES"}
_JSON_TYPES: dict[str, set[type]] = {"O": {str}, "b": {bool, int}}
_TEXT_LENGTH = struct.Struct("<I")
_MOST_AXES = 32
# Python answers nobody while it reads or writes JSON, and holds many times its size.
_MOST_JSON_BYTES, _MOST_JSON_VALUES = 64 * 10**6, 4 * 10**6


class Answer(NamedTuple):
    status: int
    body: bytes
    header_length: str | None

    @property
    def error(self) -> str:
        if self.status == 401:
            return "The token is missing or wrong. Give the server's with --token."
        try:
            return str(json.loads(self.body)["error"])
        except (ValueError, KeyError, TypeError):
            return f"It answers with status {self.status}, and not as a stage's server does."


def stage_name(index: int) -> str:
    return f"stage-{index + 1}"


def bundle_id(manifest: Mapping[str, Any]) -> str:
    """The same for bundles whose stages can stand in for each other."""
    local = ("custom", "report", "nodes")
    stages = [{k: v for k, v in stage.items() if k not in local} for stage in manifest["stages"]]
    return hashlib.sha256(json.dumps(stages, sort_keys=True).encode()).hexdigest()[:16]


def described(name: str, tensor: Mapping[str, Any]) -> dict[str, Any]:
    """For a model's metadata. Types narrower than the protocol's travel in a wider one."""
    wider = "INT8" if "int" in tensor["dtype"] else "FP32"
    shape = [-1] if tensor["shape"] is None else tensor["shape"]
    return {
        "name": name,
        "datatype": _DATATYPES.get(tensor["dtype"], wider),
        "shape": [-1 if size is None else size for size in shape],
    }


def encode(
    message: Mapping[str, Any], side: str, tensors: Feeds, binary: Collection[str]
) -> tuple[bytes, dict[str, str]]:
    """A body and its headers. `side` is "inputs" or "outputs". `binary` names tensors."""
    entries, parts = [], []
    listed = sum(np.size(value) for name, value in tensors.items() if name not in binary)
    if listed > _MOST_JSON_VALUES:
        raise ValueError(
            f"The {side} have {listed:,} values, and JSON may have {_MOST_JSON_VALUES:,}. Ask for "
            "them as binary data, with the parameter `binary_data_output`."
        )
    for name, value in tensors.items():
        is_text = (array := np.asarray(value)).dtype.kind in "OSU"
        array = array if is_text else storable(array)
        datatype = "BYTES" if is_text else _DATATYPES[array.dtype.name]
        entry: dict[str, Any] = {"name": name, "datatype": datatype, "shape": array.shape}
        if name in binary:
            parts.append(_joined(array) if is_text else np.ravel(array).view("uint8").data)
            entry["parameters"] = {"binary_data_size": len(parts[-1])}
        else:
            entry["data"] = _listed(name, array)
        entries.append(entry)
    header = json.dumps({**message, side: entries}).encode()
    if not parts:
        return header, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", HEADER_LENGTH: str(len(header))}
    return b"".join([header, *parts]), headers


def _joined(texts: Any) -> bytes:
    items = (text.encode() if isinstance(text, str) else bytes(text) for text in texts.flat)
    return b"".join(_TEXT_LENGTH.pack(len(item)) + item for item in items)


def _listed(name: str, array: Any) -> list[Any]:
    items = [_text(item) if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    is_spelled = array.dtype.kind != "f" or np.isfinite(array).all()
    if not is_spelled or any(isinstance(item, bytes | complex) for item in items):
        raise ValueError(f"'{name}' has values that JSON cannot hold. Ask for it as binary data.")
    return items


def _text(content: bytes) -> str | bytes:
    """ONNX Runtime takes only text, and TensorFlow any bytes."""
    try:
        return content.decode()
    except UnicodeError:
        return content


def read_object(content: bytes) -> dict[str, Any]:
    if len(content) > _MOST_JSON_BYTES:
        raise ValueError(
            f"JSON may have {_MOST_JSON_BYTES // 10**6} MB. Send the tensors as binary data, or "
            "fewer at a time."
        )
    try:
        message = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The request is not JSON: {error}.") from None
    if not isinstance(message, dict):
        raise ValueError("The request must be a JSON object.")
    return message


def parameters_of(entry: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(found := entry.get("parameters") or {}, dict):
        raise ValueError("`parameters` must be a JSON object.")
    return found


def named_entries(entries: Any, side: str) -> dict[str, Any]:
    is_list = isinstance(entries, list)
    if not (
        is_list and all(isinstance(e, dict) and isinstance(e.get("name"), str) for e in entries)
    ):
        raise ValueError(f"`{side}` must be a list of objects, each with a `name`.")
    if len(named := {entry["name"]: entry for entry in entries}) < len(entries):
        raise ValueError(f"Two of the `{side}` have the same name. Give each once.")
    return named


def decode(body: bytes, header_length: str | None, side: str) -> tuple[dict[str, Any], Feeds]:
    """The message and its tensors. Whatever is wrong with it raises a ValueError."""
    header_length = header_length or str(len(body))
    if not header_length.isdecimal() or (place := int(header_length)) > len(body):
        raise ValueError(f"{HEADER_LENGTH} must be the number of bytes that the JSON takes.")
    message, tensors = read_object(body[:place]), {}
    for name, entry in named_entries(message.get(side), side).items():
        size, content = parameters_of(entry).get("binary_data_size"), None
        if size is not None:
            if not _is_size(size) or place + size > len(body):
                raise ValueError(f"The body ends before the `binary_data_size` of '{name}'.")
            content, place = memoryview(body)[place : place + size], place + size
        try:
            tensors[name] = _tensor(entry, content)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"The tensor '{name}' cannot be read: {error}.") from None
    if place != len(body):
        raise ValueError(f"{len(body) - place:,} bytes of the body belong to no tensor.")
    return message, tensors


def _is_size(value: Any) -> bool:
    return type(value) is int and value >= 0


def _tensor(entry: Mapping[str, Any], content: memoryview | None) -> Any:
    shape, datatype = entry.get("shape"), entry.get("datatype")
    if not (isinstance(shape, list) and len(shape) <= _MOST_AXES and all(map(_is_size, shape))):
        raise ValueError("its `shape` must be a list of sizes")
    if datatype not in _DTYPES and not (datatype == "BF16" and content is not None):
        raise ValueError(f"its `datatype` must be one of {', '.join(_DTYPES)}")
    if content is None:
        values = _from_json(entry.get("data"), datatype)
    elif datatype == "BYTES":
        values = _parted(content)
    elif datatype == "BF16":
        values = (np.frombuffer(content, "uint16").astype("uint32") << 16).view("float32")
    else:
        values = np.frombuffer(content, _DTYPES[datatype]).copy()  # the view is not aligned
    if values.size != math.prod(shape):
        raise ValueError(f"it has {values.size:,} values, which do not make the shape {shape}")
    return values.reshape(shape)


def _from_json(data: Any, datatype: str) -> Any:
    if not isinstance(data, list):
        raise ValueError("it needs a list as `data`, or a `binary_data_size`")
    given, dtype = np.array(data, object).ravel(), np.dtype(_DTYPES[datatype])
    if not set(map(type, given)) <= _JSON_TYPES.get(dtype.kind, {int, float}):
        raise ValueError(
            f"its `data` has values that are not {datatype}, or rows of unequal length"
        )
    with np.errstate(over="ignore"):
        values = given.astype(dtype)
    is_kept = np.isfinite(values).all() if dtype.kind == "f" else (values == given).all()
    if not is_kept:
        raise ValueError(f"its `data` has values that {datatype} cannot hold")
    return values


def _parted(content: memoryview) -> Any:
    texts, place = [], 0
    while place + _TEXT_LENGTH.size <= len(content):
        start = place + _TEXT_LENGTH.size
        place = start + _TEXT_LENGTH.unpack_from(content, place)[0]
        texts.append(_text(bytes(content[start:place])))
    if place != len(content):
        raise ValueError("each of its BYTES must follow its length, in four bytes")
    return np.array(texts, object)
