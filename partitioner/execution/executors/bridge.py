"""Carries channels between nodes over TCP. Stages see shared memory on both sides.

All that travels is in TLS, and both sides prove that they have the job's own key.
"""

import contextlib
import os
import queue
import socket
import ssl
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np

from partitioner.execution.machines.certificates import Identity
from partitioner.runtime.arrays import type_name
from partitioner.runtime.channel import End, Receiver, Sender
from partitioner.runtime.framing import Descriptor, PeerGoneError, read_json, send_json

Address = tuple[str, int]
_ENDED = (PeerGoneError, OSError, EOFError)
# What the job's certificate is made out to.
BRIDGE_NAME = "bridge.stagecut"
_GREETING_SECONDS = 30


class Bridge:
    def __init__(self, host: str, identity: Identity) -> None:
        self._listener = socket.create_server((host, 0), backlog=1024)
        self._server = _mutual(ssl.PROTOCOL_TLS_SERVER, identity)
        self._client = _mutual(ssl.PROTOCOL_TLS_CLIENT, identity)
        self.address: Address = self._listener.getsockname()[:2]
        # A peer may connect before this node has opened its side of the channel.
        self._expected: dict[int, queue.SimpleQueue[Sender]] = defaultdict(queue.SimpleQueue)
        self._lock = threading.Lock()
        _in_background(self._accept)

    def send_away(self, number: int, end: End, to: Address) -> None:
        _in_background(self._forward, number, Receiver(_copy(end)), to)

    def expect(self, number: int, end: End) -> None:
        self._slot(number).put(Sender(_copy(end)))

    def _slot(self, number: int) -> queue.SimpleQueue[Sender]:
        with self._lock:
            return self._expected[number]

    def _accept(self) -> None:
        while True:
            _in_background(self._deliver, self._listener.accept()[0])

    def _forward(self, number: int, receiver: Receiver, to: Address) -> None:
        with (
            contextlib.closing(receiver),
            self._client.wrap_socket(
                socket.create_connection(to), server_hostname=BRIDGE_NAME
            ) as link,
        ):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            send_json(link, number)
            while True:
                tag, arrays = receiver.receive()
                send_json(link, [tag, [(array.shape, type_name(array)) for array in arrays]])
                for array in arrays:
                    link.sendall(array.reshape(-1).view("uint8").data)
                receiver.release()

    def _deliver(self, plain: socket.socket) -> None:
        plain.settimeout(_GREETING_SECONDS)
        with self._server.wrap_socket(plain, server_side=True) as link:
            link.settimeout(None)
            with contextlib.closing(self._slot(read_json(link)).get()) as sender:
                while True:
                    tag, specs = read_json(link)
                    sender.send(tag, [_filled(np.empty(*spec), link) for spec in specs])


def _mutual(side: "ssl._SSLMethod", identity: Identity) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_3, ssl.CERT_REQUIRED
    if side == ssl.PROTOCOL_TLS_SERVER:
        # A sender never reads. Closing with tickets unread would discard its last messages.
        context.num_tickets = 0
    context.load_verify_locations(cadata=identity.certificate)
    with tempfile.NamedTemporaryFile("w") as file:  # the only way to give Python a key
        file.write(identity.certificate + identity.key)
        file.flush()
        context.load_cert_chain(file.name)
    return context


def _filled(array: Any, link: socket.socket) -> Any:
    unread = array.reshape(-1).view("uint8").data
    while unread:
        if not (count := link.recv_into(unread)):
            raise EOFError
        unread = unread[count:]
    return array


def _copy(end: End) -> End:
    """The executor closes its own descriptors once its children have started."""
    signals, memory = (Descriptor(os.dup(part.number)) for part in (end.signals, end.memory))
    return End(signals, memory, end.capacity)


def _in_background(work: Callable[..., None], *arguments: Any) -> None:
    def run() -> None:
        # Either side's end closes the other, and the stages report it.
        with contextlib.suppress(*_ENDED):
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
