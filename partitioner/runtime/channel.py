"""A bounded, one-way queue of tensors between two processes.

Tensors go through shared memory. A socket carries a small header for each message, and a byte
back when its slot is free again. The memory has no name, so it ends with its last process.

A model's call empties the processor's caches, and so makes each line here many times as dear. Both
ends therefore keep their views of a slot, and a header describes its tensors only when they change.
"""

import contextlib
import json
import math
import mmap
import os
import socket
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import storable, type_name
from .framing import Descriptor, PeerGoneError, read_frame, send_frame

_ALIGNMENT = 64
_encode, _decode = json.JSONEncoder(check_circular=False).encode, json.JSONDecoder().raw_decode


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


class _Mapped:
    def __init__(self, end: End) -> None:
        self._socket = socket.socket(fileno=end.signals.number)
        self._descriptor, self._capacity = end.memory.number, end.capacity
        self._memory: mmap.mmap | bytes = b""
        self._slot = 0
        self._views: dict[int, list[Any]] = {}

    def _map(self, size: int) -> None:
        if size > len(self._memory):
            self._views.clear()  # they would keep the earlier map
            self._memory = mmap.mmap(self._descriptor, size)

    def _view(self, layout: Sequence[Any]) -> list[Any]:
        views = [np.ndarray(shape, dtype, self._memory, at) for shape, dtype, at in layout]
        self._views[self._slot] = views
        return views

    def close(self) -> None:
        self._socket.close()
        os.close(self._descriptor)


class Sender(_Mapped):
    def __init__(self, end: End) -> None:
        super().__init__(end)
        self._regions = [(0, 0)] * end.capacity
        self._free = end.capacity

    def wait(self) -> None:
        """Block until a slot is free."""
        if not self._free:
            # Reading wakes a receiver that waits, so all notes are taken at once.
            with contextlib.suppress(ConnectionError):
                self._free = len(self._socket.recv(self._capacity))
            if not self._free:
                raise PeerGoneError

    def send(self, tag: Any, arrays: Sequence[Any] = (), are_constant: bool = False) -> None:
        """Arrays that `are_constant` are those of all messages, so each slot gets them once."""
        self.wait()
        arrays = [storable(a) if a.dtype == object else a for a in map(np.asarray, arrays)]
        header, views = [tag], self._views.get(self._slot)
        if views is None or _kinds(views) != _kinds(arrays):
            layout = self._lay_out(arrays)
            header += [len(self._memory), layout]
            views, are_constant = self._view(layout), False
        if not are_constant:
            for view, array in zip(views, arrays, strict=True):
                if view.size:
                    view[...] = array
        try:
            send_frame(self._socket, _encode(header).encode())
        except ConnectionError:
            raise PeerGoneError from None
        self._slot = (self._slot + 1) % self._capacity
        self._free -= 1

    def _lay_out(self, arrays: Sequence[Any]) -> list[tuple[tuple[int, ...], str, int]]:
        sizes = [math.ceil(array.nbytes / _ALIGNMENT) * _ALIGNMENT for array in arrays]
        offset, layout = self._region(sum(sizes)), []
        for array, size in zip(arrays, sizes, strict=True):
            layout.append((array.shape, type_name(array), offset))
            offset += size
        return layout

    def _region(self, size: int) -> int:
        """The next slot's offset. A slot that is too small moves to the end of the memory."""
        slot = self._slot
        if size > self._regions[slot][1]:
            grown = max(size, 2 * self._regions[slot][1])
            self._regions[slot] = len(self._memory), grown
            os.ftruncate(self._descriptor, len(self._memory) + grown)
            self._map(len(self._memory) + grown)
        return self._regions[slot][0]


def _kinds(arrays: Sequence[Any]) -> list[tuple[Any, Any]]:
    return [(array.shape, array.dtype) for array in arrays]


class Receiver(_Mapped):
    def __init__(self, end: End) -> None:
        super().__init__(end)
        self._header: Any = None

    def wait(self) -> None:
        """Block until a message has arrived."""
        if self._header is None:
            try:
                self._header = _decode(read_frame(self._socket).decode())[0]
            except (EOFError, ConnectionError):
                raise PeerGoneError from None

    def receive(self) -> tuple[Any, list[Any]]:
        """The tag, and views of the tensors that are good until `release`."""
        self.wait()
        header, self._header = self._header, None
        if len(header) > 1:
            self._map(header[1])
            self._view(header[2])
        views, self._slot = self._views[self._slot], (self._slot + 1) % self._capacity
        return header[0], list(views)

    def release(self) -> None:
        # A sender that has finished no longer listens.
        with contextlib.suppress(ConnectionError):
            self._socket.send(b".")
