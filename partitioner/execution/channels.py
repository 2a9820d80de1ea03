"""All the channels of one process, taken together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from partitioner.plan.wiring import Link
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.channel import End, OpenChannel, Receiver, Sender

_Ends = list[tuple[End, tuple[str, ...]]]


@dataclass
class Ends:
    """A process's channel ends, each with the ids of the tensors that it carries."""

    incoming: _Ends = field(default_factory=list)
    outgoing: _Ends = field(default_factory=list)


def connect(
    links: Sequence[Link], stage_count: int, capacity: int, open_channel: OpenChannel
) -> dict[int | None, Ends]:
    """The ends for each stage, and under None those for the caller."""
    ends = {index: Ends() for index in (None, *range(stage_count))}
    for link in links:
        sender, receiver = open_channel(capacity)
        ends[link.source].outgoing.append((sender, link.tensors))
        ends[link.sink].incoming.append((receiver, link.tensors))
    return ends


class Inbox:
    def __init__(self, ends: _Ends) -> None:
        self._channels = [(Receiver(end), tensors) for end, tensors in ends]

    def wait(self) -> None:
        for channel, _ in self._channels:
            channel.wait()

    def receive(self) -> tuple[Any, Feeds]:
        """The greatest of the tags, and views of the tensors."""
        tags, values = [], Feeds()
        for channel, tensors in self._channels:
            tag, arrays = channel.receive()
            tags.append(tag)
            values.update(zip(tensors, arrays, strict=False))
        return max(tags), values

    def release(self) -> None:
        for channel, _ in self._channels:
            channel.release()


class Outbox:
    def __init__(self, ends: _Ends) -> None:
        self._channels = [(Sender(end), tensors) for end, tensors in ends]

    def wait(self) -> None:
        for channel, _ in self._channels:
            channel.wait()

    def send(
        self, tag: Any, values: Mapping[str, Any] | None = None, are_constant: bool = False
    ) -> None:
        """Without values, only the tag travels."""
        for channel, tensors in self._channels:
            channel.send(tag, [values[key] for key in tensors] if values else (), are_constant)
