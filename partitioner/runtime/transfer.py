"""Tensors as they travel from one stage to another.

How a value is rounded never depends on the other samples or positions that travel with it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import packets
from .arrays import Feeds, as_dtype
from .packets import Blocks

FLOAT16_RANGE = float(np.finfo("float16").max)
# To deflate a byte and inflate it again: measured on one core, with ResNet-18's coded maps.
DEFLATING_SECONDS = 2e-8
# A link that the plan does not describe may be a user's own, through run.py. This is Wi-Fi.
USUAL_MBPS = 100.0
_PROBES, _PROBE_BYTES = 16, 1024


def handed_on(
    stage: Mapping[str, Any], tensors: Mapping[str, Any], outputs: Iterable[tuple[str, Any]]
) -> Feeds:
    """A stage that computes in 16 bits hands on the model's own type, unless the plan codes it."""
    values = {key: as_dtype(value, tensors[key]["dtype"]) for key, value in outputs}
    for key in values.keys() & stage.get("halved", ()):
        values[key] = in_float16(values[key])
    for key in values.keys() & stage.get("int8", ()):
        values[key] = in_int8(values[key], **stage["int8"][key])
    return values


def in_float16(array: Any) -> Any:
    """With a value past its range, the array stays float32, and only the others are rounded."""
    with np.errstate(over="ignore"):
        halved = array.astype("float16")
    if not array.size or (array.min() >= -FLOAT16_RANGE and array.max() <= FLOAT16_RANGE):
        return halved
    is_past = np.isfinite(array) & (np.abs(array) > FLOAT16_RANGE)
    return np.where(is_past, array, halved) if is_past.any() else halved


def in_int8(array: Any, first_axis: int, end_axis: int, block: int) -> Any:
    """A packet, or the values that it would give where they take less room."""
    if array.ndim < end_axis or not packets.can_pack(array):
        return array
    blocks = Blocks.of(array, packets.layout_for(array.shape, first_axis, end_axis, block))
    is_smaller = blocks.layout.packet_bytes(len(blocks.places)) < array.nbytes
    return blocks.packet() if is_smaller else blocks.values()


def for_wire(manifest: Mapping[str, Any], values: Feeds) -> Feeds:
    """What stages have handed on, as it crosses a link. Nothing more is lost here."""
    sent, speeds = dict(values), dict(enumerate(manifest.get("link_mbps", ())))
    for index, stage in enumerate(manifest["stages"]):
        for kind in ("halved", "int8", "exact"):
            for key in values.keys() & stage.get(kind, ()):
                sent[key] = compressed(values[key], speeds.get(index) or USUAL_MBPS)
    return sent


def least_saving(mbps: float) -> float:
    """The share of its bytes that deflating must save, to win back its time on such a link."""
    return DEFLATING_SECONDS * mbps * 1e6 / 8


def compressed(value: Any, mbps: float) -> Any:
    """A deflated packet if that arrives sooner, and else the value itself."""
    array, most = np.asarray(value), 1 - least_saving(mbps)
    if most <= 0 or array.nbytes > packets.MOST_INFLATED_BYTES or not packets.can_pack(array):
        return value
    packet = array if packets.is_packet(array) else packets.float_packet(array)
    if packets.is_deflated(packet) or _probed_share(packet) > most:
        return value
    smaller = packets.deflated(packet)
    return smaller if smaller.nbytes < array.nbytes else value


def _probed_share(packet: Any) -> float:
    """Of a large packet, what a few pieces deflate to. A small one is simply tried."""
    if len(packet) < 4 * _PROBES * _PROBE_BYTES:
        return 0.0
    starts = np.linspace(0, len(packet) - _PROBE_BYTES, _PROBES, dtype=int)
    sizes = (len(packets.deflate(packet[start : start + _PROBE_BYTES])) for start in starts)
    return sum(sizes) / (_PROBES * _PROBE_BYTES)


def received(value: Any, dtype: str) -> Any:
    """A tensor in the model's own type, however it has travelled."""
    return as_dtype(_plain(_opened(value)) if dtype == "float32" else value, dtype)


def joined(parts: Sequence[Any], order: Sequence[int]) -> Any:
    """Batches of hidden states or lengths as one, with its rows in this `order`."""
    opened = [_opened(part) for part in parts]
    if all(isinstance(part, Blocks) and part.layout.first for part in opened):
        return packets.join_rows(opened, order).packet()
    return np.concatenate([_plain(part) for part in opened])[list(order)]


def _opened(value: Any) -> Any:
    array = np.asarray(value)
    return packets.read_packet(array) if packets.is_packet(array) else array


def _plain(opened: Any) -> Any:
    return opened.values() if isinstance(opened, Blocks) else opened
