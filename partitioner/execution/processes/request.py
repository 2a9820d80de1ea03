"""What a parent sends to a new child.

Requests are pickled, because the child trusts its parent. Answers are JSON, because the parent
must not trust a child that has read an upload.
"""

import socket
from dataclasses import dataclass
from typing import Any

from partitioner.execution.processes.pickling import pack, unpack
from partitioner.runtime.framing import Descriptor, read_frame, send_frame


@dataclass(frozen=True)
class Surroundings:
    """Applied before the task is unpickled, which may import modules."""

    scratch: str
    directory: str
    import_path: list[str]
    cores: tuple[int, ...] | None
    memory_bytes: int | None
    clock_offset: float
    data_folder: str
    environment: dict[str, str]
    siblings: list[int]


def send(link: socket.socket, value: object) -> None:
    """Its open files follow the message, in the order in which they stand there."""
    descriptors: list[int] = []

    def stand_in(part: object) -> str | None:
        if not isinstance(part, Descriptor):
            return None
        descriptors.append(part.number)
        return "descriptor"

    send_frame(link, pack(value, stand_in))
    for descriptor in descriptors:
        socket.send_fds(link, [b"."], [descriptor])


def receive(link: socket.socket) -> Any:
    def next_descriptor(_stand_in: str) -> Descriptor:
        _, descriptors, _, _ = socket.recv_fds(link, 1, 1)
        return Descriptor(descriptors[0])

    return unpack(read_frame(link), next_descriptor)
