"""How processes talk over sockets: each message is its length, and then that many bytes."""

import json
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_LENGTH = struct.Struct("Q")


class PeerGoneError(Exception):
    """Another child of the same job has ended. Its failure is the one worth reporting."""


@dataclass(frozen=True)
class Descriptor:
    """An open file that a request hands to the child, wherever it stands in the arguments."""

    number: int


def send_frame(link: socket.socket, payload: bytes) -> None:
    link.sendall(_LENGTH.pack(len(payload)) + payload)


def read_frame(link: socket.socket) -> bytes:
    (size,) = _LENGTH.unpack(read_exactly(link, _LENGTH.size))
    return read_exactly(link, size)


def send_json(link: socket.socket, value: Any) -> None:
    send_frame(link, json.dumps(value).encode())


def read_json(link: socket.socket) -> Any:
    return json.loads(read_frame(link))


def take_json(unread: bytearray) -> Iterator[Any]:
    """Remove each whole message from the front, for a reader that must never wait."""
    while len(unread) >= _LENGTH.size:
        end = _LENGTH.size + _LENGTH.unpack_from(unread)[0]
        if len(unread) < end:
            return
        payload = unread[_LENGTH.size : end]
        del unread[:end]
        yield json.loads(payload)


def read_exactly(link: socket.socket, size: int) -> bytes:
    parts = []
    while size:
        part = link.recv(size)
        if not part:
            raise EOFError
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
