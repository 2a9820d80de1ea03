"""A bounded, one-way queue of tensors between two processes.

Tensors go through shared memory. A socket carries a small header for each message, and a byte
back when its slot is free again. The memory has no name, so it ends with its last process.
"""

import contextlib
import math
import mmap
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import storable, type_name
from .framing import Descriptor, PeerGoneError, read_exactly, read_json, send_json

_ALIGNMENT = 64


@dataclass(frozen=True)
class End:
    """One end of a channel, ready to be handed to a child."""

    signals: Descriptor
    memory: Descriptor
    capacity: int


# Takes a capacity, and gives the sending and the receiving end.
OpenChannel = Callable[[int], tuple[End, End]]


def open_channel(capacity: int, owner: contextlib.ExitStack) -> tuple[End, End]:
    """The sending and the receiving end. `owner` closes this process's copies."""
    if hasattr(os, "memfd_create"):
        memory = os.memfd_create("stagecut-channel")
        owner.callback(os.close, memory)
    else:
        memory = owner.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
    first, second = (owner.enter_context(end) for end in socket.socketpair())
    shared = Descriptor(memory)
    return (
        End(Descriptor(first.fileno()), shared, capacity),
        End(Descriptor(second.fileno()), shared, capacity),
    )


@contextlib.contextmanager
def _peer_needed() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise PeerGoneError from None


class _Mapped:
    def __init__(self, end: End) -> None:
        self._socket = socket.socket(fileno=end.signals.number)
        self._descriptor = end.memory.number
        self._memory: mmap.mmap | bytes = b""

    def _map(self, size: int) -> None:
        if size > len(self._memory):
            self._memory = mmap.mmap(self._descriptor, size)

    def close(self) -> None:
        self._socket.close()
        os.close(self._descriptor)


class Sender(_Mapped):
    def __init__(self, end: End) -> None:
        super().__init__(end)
        self._regions = [(0, 0)] * end.capacity
        self._sent = 0
        self._free = end.capacity

    def wait(self) -> None:
        """Block until a slot is free."""
        if not self._free:
            with _peer_needed():
                read_exactly(self._socket, 1)
            self._free = 1

    def send(self, tag: Any, arrays: Sequence[Any] = ()) -> None:
        self.wait()
        arrays = [storable(a) if a.dtype == object else a for a in map(np.asarray, arrays)]
        sizes = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in arrays]
        offset = self._region(sum(sizes))
        layout = []
        for array, size in zip(arrays, sizes, strict=True):
            if size:
                np.ndarray(array.shape, array.dtype, self._memory, offset)[...] = array
            layout.append((array.shape, type_name(array), offset))
            offset += size
        with _peer_needed():
            send_json(self._socket, [tag, len(self._memory), layout])
        self._sent += 1
        self._free -= 1

    def _region(self, size: int) -> int:
        """The next slot's offset. A slot that is too small moves to the end of the memory."""
        slot = self._sent % len(self._regions)
        if size > self._regions[slot][1]:
            grown = max(size, 2 * self._regions[slot][1])
            self._regions[slot] = len(self._memory), grown
            os.ftruncate(self._descriptor, len(self._memory) + grown)
            self._map(len(self._memory) + grown)
        return self._regions[slot][0]


class Receiver(_Mapped):
    def __init__(self, end: End) -> None:
        super().__init__(end)
        self._header: Any = None

    def wait(self) -> None:
        """Block until a message has arrived."""
        if self._header is None:
            with _peer_needed():
                self._header = read_json(self._socket)

    def receive(self) -> tuple[Any, list[Any]]:
        """The tag, and views of the tensors that are good until `release`."""
        self.wait()
        tag, size, layout = self._header
        self._header = None
        self._map(size)
        return tag, [np.ndarray(shape, dtype, self._memory, at) for shape, dtype, at in layout]

    def release(self) -> None:
        # A sender that has finished no longer listens.
        with contextlib.suppress(ConnectionError):
            self._socket.send(b".")
