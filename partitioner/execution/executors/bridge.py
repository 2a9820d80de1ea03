"""Carries channels between nodes over TCP. Stages see shared memory on both sides.

A peer proves that it knows the job's secret. What travels is not encrypted.
"""

import contextlib
import json
import os
import queue
import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np

from partitioner.runtime.arrays import type_name
from partitioner.runtime.channel import End, Receiver, Sender
from partitioner.runtime.framing import Descriptor, PeerGoneError

Address = tuple[str, int]
_ENDED = (PeerGoneError, OSError, EOFError, AuthenticationError)


class Bridge:
    def __init__(self, host: str, secret: bytes) -> None:
        self._secret, self._listener = secret, socket.create_server((host, 0), backlog=1024)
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
            _in_background(self._deliver, Connection(self._listener.accept()[0].detach()))

    def _forward(self, number: int, receiver: Receiver, to: Address) -> None:
        with contextlib.closing(receiver), Client(to, authkey=self._secret) as link:
            with socket.socket(fileno=os.dup(link.fileno())) as raw:
                raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link.send_bytes(str(number).encode())
            while True:
                tag, arrays = receiver.receive()
                specs = [(array.shape, type_name(array)) for array in arrays]
                link.send_bytes(json.dumps([tag, specs]).encode())
                for array in arrays:
                    link.send_bytes(array.reshape(-1).view("uint8").data)
                receiver.release()

    def _deliver(self, link: Connection) -> None:
        with link:
            deliver_challenge(link, self._secret)
            answer_challenge(link, self._secret)
            with contextlib.closing(self._slot(int(link.recv_bytes())).get()) as sender:
                while True:
                    tag, specs = json.loads(link.recv_bytes())
                    arrays = [np.frombuffer(link.recv_bytes(), t).reshape(s) for s, t in specs]
                    sender.send(tag, arrays)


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
