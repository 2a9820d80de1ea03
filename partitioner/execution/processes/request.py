"""What a parent sends to a new child.

Requests are pickled, because the child trusts its parent. Answers are JSON, because the parent
must not trust a child that has read an upload.
"""

import io
import pickle
import socket
import struct
from dataclasses import dataclass
from typing import Any

from partitioner.runtime.framing import Descriptor, read_exactly

_HEADER = struct.Struct("QI")


@dataclass(frozen=True)
class Surroundings:
    """Applied before the task is unpickled, which may import modules."""

    scratch: str
    directory: str
    import_path: list[str]
    cores: tuple[int, ...] | None
    memory_bytes: int | None
    clock_offset: float


def send(link: socket.socket, value: Any) -> None:
    descriptors: list[int] = []

    class Packer(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            if not isinstance(obj, Descriptor):
                return None
            descriptors.append(obj.number)
            return len(descriptors) - 1

    payload = io.BytesIO()
    Packer(payload).dump(value)
    link.sendall(_HEADER.pack(payload.tell(), len(descriptors)))
    for descriptor in descriptors:
        socket.send_fds(link, [b"."], [descriptor])
    link.sendall(payload.getbuffer())


def receive(link: socket.socket) -> Any:
    size, count = _HEADER.unpack(read_exactly(link, _HEADER.size))
    descriptors = [socket.recv_fds(link, 1, 1)[1][0] for _ in range(count)]

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, pid: int) -> Descriptor:
            return Descriptor(descriptors[pid])

    return Unpacker(io.BytesIO(read_exactly(link, size))).load()
