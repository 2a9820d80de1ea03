"""Calls to a stage on the same computer, as bare frames on a socket of their own.

HTTP and an event loop would take 2 ms a call, where a small model's stage takes 10. The frames
carry the protocol's messages unchanged, and both ends are always of one installation.
"""

import contextlib
import hmac
import json
import socket
import struct
import threading
from collections.abc import Callable

from .protocol import HEADER_LENGTH, Answer

# The status, the bytes of JSON if tensors follow it, and all bytes.
_HEAD = struct.Struct("<HQQ")
_HOST = "127.0.0.1"
_GREETING_SECONDS = 15.0

Work = Callable[[str | None, bytes], tuple[bytes, dict[str, str]]]
Explain = Callable[[BaseException], tuple[int, str]]


class Shortcut:
    """The caller's end. It takes one call at a time."""

    def __init__(self, port: int, token: str) -> None:
        self.sock = socket.create_connection((_HOST, port), _GREETING_SECONDS)
        self.sock.settimeout(None)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock.sendall(token.encode())

    def ask(self, body: bytes, header_length: str | None) -> Answer:
        _send(self.sock, Answer(0, body, header_length))
        return _receive(self.sock)

    def close(self) -> None:
        self.sock.close()


def open_shortcut(work: Work, explain: Explain, token: str) -> int:
    """Answers on the port that it gives, until the process ends."""
    listener = socket.create_server((_HOST, 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def answer(call: Answer) -> Answer:
        try:
            body, headers = work(call.header_length, call.body)
        except Exception as error:  # each runtime has classes of its own
            status, message = explain(error)
            return Answer(status, json.dumps({"error": message}).encode(), None)
        return Answer(200, body, headers.get(HEADER_LENGTH))

    def attend(caller: socket.socket) -> None:
        with caller, contextlib.suppress(OSError):
            caller.settimeout(_GREETING_SECONDS)
            if hmac.compare_digest(_exactly(caller, len(token)), token.encode()):
                caller.settimeout(None)
                while True:
                    _send(caller, answer(_receive(caller)))

    def accept() -> None:
        while True:
            threading.Thread(target=attend, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return int(listener.getsockname()[1])


def _send(to: socket.socket, frame: Answer) -> None:
    head = _HEAD.pack(frame.status, int(frame.header_length or 0), len(frame.body))
    to.sendall(head + frame.body)


def _receive(source: socket.socket) -> Answer:
    status, header_length, size = _HEAD.unpack(_exactly(source, _HEAD.size))
    return Answer(status, _exactly(source, size), str(header_length) if header_length else None)


def _exactly(source: socket.socket, size: int) -> bytes:
    parts = []
    while size:
        if not (part := source.recv(size, socket.MSG_WAITALL)):
            raise ConnectionResetError("The other end has closed it")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)
