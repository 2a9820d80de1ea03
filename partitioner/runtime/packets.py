"""A float32 tensor in fewer bytes, as one array of bytes. docs/transfers.md has the layout."""

import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

# Masks start at -10,000. Such a value would round all the others in its block to zero.
INT8_RANGE = 8192.0
# What a deflated packet may inflate to. A larger one travels as it is.
MOST_INFLATED_BYTES = 32 * 1024**2

_MAGIC, _VERSION = b"SC", 1
_FLOAT32, _FLOAT16, _INT8 = range(3)
_FLOATS: dict[int, np.dtype[Any]] = {_FLOAT32: np.dtype("<f4"), _FLOAT16: np.dtype("<f2")}
_DEFLATED = 0x80
# The magic, version, kind, rank, first and end axis, block length less one, and exact values.
_HEAD = struct.Struct("<2s6BI")
_MOST_AXES, _MOST_VALUES = 32, 2**32 - 1
_UNSIGNED = 0x8000
_LEAST_SCALE = np.finfo("float32").tiny


@dataclass(frozen=True)
class Layout:
    """The axes from `first` to before `end` form runs. Each `block` values of one share a scale."""

    shape: tuple[int, ...]
    first: int = 0
    end: int = 0
    block: int = 1

    @property
    def sizes(self) -> tuple[int, int, int]:
        """Of the axes before a run, in it, and after it."""
        shape, first, end = self.shape, self.first, self.end
        return math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:])

    @property
    def blocks(self) -> int:
        """In one run."""
        return -(-self.sizes[1] // self.block)

    @property
    def scales(self) -> int:
        return self.sizes[0] * self.sizes[2] * self.blocks

    def packet_bytes(self, exact: int = 0) -> int:
        return _head_bytes(self) + 2 * self.scales + math.prod(self.shape) + 8 * exact

    def spread(self, of_blocks: Any) -> Any:
        """Each block's figure, for each of its values."""
        run = self.sizes[1]
        return np.repeat(of_blocks, min(self.block, run), axis=1)[:, :run]


def layout_for(shape: Sequence[int], first: int, end: int, longest: int) -> Layout:
    """With blocks that are as even as they can be."""
    run = max(1, math.prod(shape[first:end]))
    return Layout(tuple(shape), first, end, -(-run // -(-run // longest)))


@dataclass(frozen=True)
class Blocks:
    """`scales` and `codes` have a row for each run. `exact` values lie at these flat `places`."""

    layout: Layout
    scales: Any
    codes: Any
    places: Any
    exact: Any

    @classmethod
    def of(cls, array: Any, layout: Layout) -> "Blocks":
        places, exact = np.zeros(0, "uint32"), np.zeros(0, "float32")
        if not (array.min() > -INT8_RANGE and array.max() < INT8_RANGE):
            fits = np.abs(array) < INT8_RANGE
            places, exact, array = np.flatnonzero(~fits), array[~fits], np.where(fits, array, 0)
        runs = array.reshape(layout.sizes).swapaxes(1, 2).reshape(-1, layout.sizes[1])
        starts = np.arange(0, runs.shape[1], layout.block)
        low, high = np.minimum.reduceat(runs, starts, 1), np.maximum.reduceat(runs, starts, 1)
        steps = np.where(low < 0, np.maximum(high, -low) / 127, high / 255)
        # The upper half of a float32, rounded up so that no code overflows.
        scales = (np.maximum(steps, _LEAST_SCALE).view("uint32") + 0xFFFF) >> 16
        codes = np.rint(runs / layout.spread((scales << 16).view("float32")))
        scales = np.where(low < 0, scales, scales | _UNSIGNED).astype("uint16")
        return cls(layout, scales, codes.astype("int16").astype("uint8"), places, exact)

    def values(self) -> Any:
        layout, (before, run, after) = self.layout, self.layout.sizes
        steps = ((self.scales.astype("uint32") & 0x7FFF) << 16).view("float32")
        is_unsigned = layout.spread(self.scales >= _UNSIGNED)
        runs = np.where(is_unsigned, self.codes, self.codes.view("int8")) * layout.spread(steps)
        flat = runs.reshape(before, after, run).swapaxes(1, 2).ravel()
        flat[self.places] = self.exact
        return flat.reshape(layout.shape)

    def packet(self) -> Any:
        parts = (_planes(self.scales, "<u2"), self.codes.tobytes())
        exact = (self.places.astype("<u4").tobytes(), self.exact.astype("<f4").tobytes())
        return _packet(_INT8, self.layout, len(self.places), b"".join(parts + exact))


def join_rows(parts: Sequence[Blocks], order: Sequence[int]) -> Blocks:
    """Along the first axis, whose rows then go in this `order`. No value is rounded again."""
    layout, count = parts[0].layout, len(order)
    size = math.prod(layout.shape[1:])
    starts = np.cumsum([0, *(part.codes.size for part in parts[:-1])])
    places = np.concatenate([p.places + start for p, start in zip(parts, starts, strict=True)])

    def ordered(arrays: Sequence[Any]) -> Any:
        rows = np.concatenate(arrays).reshape(count, -1)
        return rows[list(order)].reshape(-1, arrays[0].shape[1])

    return Blocks(
        replace(layout, shape=(count, *layout.shape[1:])),
        ordered([part.scales for part in parts]),
        ordered([part.codes for part in parts]),
        np.argsort(order)[places // size] * size + places % size,
        np.concatenate([part.exact for part in parts]),
    )


def is_packet(array: Any) -> bool:
    """Only where a float32 tensor is due."""
    return bool(array.dtype == np.uint8 and array.ndim == 1)


def can_pack(array: Any) -> bool:
    return bool(0 < array.size <= _MOST_VALUES and array.ndim <= _MOST_AXES)


def float_packet(array: Any) -> Any:
    """Of a float32 or float16 array. Its bytes are sorted by their place, to deflate better."""
    kind = _FLOAT16 if array.dtype == np.float16 else _FLOAT32
    return _packet(kind, Layout(array.shape), 0, _planes(array, _FLOATS[kind]))


def deflate(content: Any) -> bytes:
    # Only runs of one byte repeat in a tensor, and looking for no others is several times faster.
    packer = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return packer.compress(content) + packer.flush()


def is_deflated(packet: Any) -> bool:
    return bool(packet[3] & _DEFLATED)


def deflated(packet: Any) -> Any:
    start = _HEAD.size + 4 * int(packet[4])
    head = bytearray(packet[:start])
    head[3] |= _DEFLATED
    return np.frombuffer(head + deflate(packet[start:]), "uint8")


def read_packet(packet: Any) -> Any:
    """`Blocks`, or an array of floats. Whatever is wrong with it raises a ValueError."""
    content = packet.tobytes()
    if len(content) < _HEAD.size or not content.startswith(_MAGIC):
        raise _unreadable("it does not start as one")
    _, version, flags, rank, first, end, block, exact = _HEAD.unpack_from(content)
    kind, start = flags & ~_DEFLATED, _HEAD.size + 4 * rank
    if version != _VERSION or kind > _INT8:
        raise _unreadable(f"its version {version} or its kind {kind} is not known here")
    if not first <= end <= rank <= _MOST_AXES or len(content) < start:
        raise _unreadable("its axes do not fit its shape")
    layout = Layout(struct.unpack_from(f"<{rank}I", content, _HEAD.size), first, end, block + 1)
    if not 0 < (count := math.prod(layout.shape)) <= _MOST_VALUES:
        raise _unreadable(f"its shape must hold from 1 to {_MOST_VALUES:,} values")
    size = layout.packet_bytes(exact) - start if kind == _INT8 else count * _FLOATS[kind].itemsize
    body = _inflated(content[start:], size) if flags & _DEFLATED else content[start:]
    if len(body) != size:
        raise _unreadable(f"the shape {list(layout.shape)} takes {size:,} bytes, not {len(body):,}")
    if kind == _INT8:
        return _blocks(layout, body, exact)
    return _from_planes(body, _FLOATS[kind]).reshape(layout.shape)


def _blocks(layout: Layout, body: bytes, exact: int) -> Blocks:
    start, count = 2 * layout.scales, math.prod(layout.shape)
    scales = _from_planes(body[:start], np.dtype("<u2")).reshape(-1, layout.blocks)
    codes = np.frombuffer(body, "uint8", count, start).reshape(len(scales), -1)
    places = np.frombuffer(body, "<u4", exact, start + count)
    if (scales & 0x7FFF).max() > np.float32(INT8_RANGE).view("uint32") >> 16:
        raise _unreadable("a scale is out of range")
    if exact and places.max() >= count:
        raise _unreadable("an exact value lies outside its shape")
    return Blocks(
        layout, scales, codes, places, np.frombuffer(body[len(body) - 4 * exact :], "<f4")
    )


def _inflated(body: bytes, size: int) -> bytes:
    if size > MOST_INFLATED_BYTES:
        raise _unreadable(f"it would inflate to more than {MOST_INFLATED_BYTES:,} bytes")
    unpacker = zlib.decompressobj()
    try:
        content = unpacker.decompress(body, size + 1)
    except zlib.error as error:
        raise _unreadable(f"it does not inflate ({error})") from None
    if not unpacker.eof or unpacker.unused_data:
        raise _unreadable("its zlib stream does not end where its shape says")
    return content


def _packet(kind: int, layout: Layout, exact: int, body: bytes) -> Any:
    rank, axes = len(layout.shape), (layout.first, layout.end, layout.block - 1)
    head = _HEAD.pack(_MAGIC, _VERSION, kind, rank, *axes, exact)
    return np.frombuffer(head + struct.pack(f"<{rank}I", *layout.shape) + body, "uint8")


def _head_bytes(layout: Layout) -> int:
    return _HEAD.size + 4 * len(layout.shape)


def _planes(array: Any, dtype: Any) -> bytes:
    flat = np.ascontiguousarray(array, dtype).reshape(-1, 1)
    return flat.view("uint8").T.tobytes()


def _from_planes(content: bytes, dtype: np.dtype[Any]) -> Any:
    planes = np.frombuffer(content, "uint8").reshape(dtype.itemsize, -1)
    return np.stack(list(planes), axis=1).view(dtype).ravel()


def _unreadable(reason: str) -> ValueError:
    return ValueError(
        f"A float32 tensor came as bytes, which are not a packet: {reason}. Send it as FP32, or as "
        "a stage of this bundle has given it."
    )
