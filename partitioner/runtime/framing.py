"""What processes that talk over sockets share."""

import socket
from dataclasses import dataclass


class PeerGoneError(Exception):
    """Another child of the same job has ended. Its failure is the one worth reporting."""


@dataclass(frozen=True)
class Descriptor:
    """An open file that a request hands to the child, wherever it stands in the arguments."""

    number: int


def read_exactly(link: socket.socket, size: int) -> bytes:
    parts = []
    while size:
        part = link.recv(size)
        if not part:
            raise EOFError
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
