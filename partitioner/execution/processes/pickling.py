"""Pickles in which some objects are swapped on the way, such as open files."""

import io
import pickle
from collections.abc import Callable
from typing import Any


def pack(value: object, stand_in: Callable[[object], object]) -> bytes:
    """`stand_in` gives what to store in place of an object, or None to store it as it is."""

    class Packer(pickle.Pickler):
        def persistent_id(self, obj: object) -> object:
            return stand_in(obj)

    packed = io.BytesIO()
    Packer(packed).dump(value)
    return packed.getvalue()


def unpack(packed: bytes, restore: Callable[[Any], object]) -> Any:
    class Unpacker(pickle.Unpickler):
        def persistent_load(self, pid: object) -> object:
            return restore(pid)

    return Unpacker(io.BytesIO(packed)).load()
