"""Where an input has the height, width and channels of a picture."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_CHANNEL_COUNTS = (1, 3, 4)


class Layout(NamedTuple):
    """`size` is None where the model takes any. A grey input may have no `channel_axis`."""

    size: tuple[int, int] | None
    channels: int
    channel_axis: int | None

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        """Of a batch of one."""
        sizes = [1, height, width]
        if self.channel_axis is not None:
            sizes.insert(self.channel_axis, self.channels)
        return tuple(sizes)


def picture_layout(port: Mapping[str, Any]) -> Layout | None:
    shape = list(port["shape"] or ())
    if len(shape) == 3:
        return Layout(_size(shape[1:]), 1, None)
    if len(shape) != 4:
        return None
    named = [n for n, name in enumerate(port.get("dimensions", ())) if "channel" in (name or "")]
    fixed = [axis for axis in (3, 1) if shape[axis] in _CHANNEL_COUNTS]
    sizes = port.get("example") or shape
    sampled = [axis for axis in (3, 1) if sizes[axis] in _CHANNEL_COUNTS]
    axis = next((axis for axis in (*fixed, *named, *sampled) if axis in (1, 3)), None)
    if axis is None:
        return None
    return Layout(_size(shape[2:] if axis == 1 else shape[1:3]), sizes[axis] or 3, axis)


def example_size(port: Mapping[str, Any], layout: Layout) -> tuple[int, int] | None:
    """The height and width that its figures and verification took."""
    example = port.get("example")
    return _size(example[2:] if layout.channel_axis == 1 else example[1:3]) if example else None


def _size(sizes: list[int | None]) -> tuple[int, int] | None:
    height, width = sizes
    return (height, width) if height and width else None
