"""How the processes of a run are connected, and what they do together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from partitioner.execution.channels import Ends, connect
from partitioner.runtime.channel import End, OpenChannel, Receiver, Sender
from partitioner.training.emulation import Device
from partitioner.training.job import TrainingJob


@dataclass
class Connections:
    forward: Ends = field(default_factory=Ends)
    backward: Ends = field(default_factory=Ends)
    to_peers: dict[int, End] = field(default_factory=dict)
    from_peers: dict[int, End] = field(default_factory=dict)


def connect_ranks(job: TrainingJob, open_channel: OpenChannel) -> list[Connections]:
    """As peers, and along each replica's pipeline."""
    connections, count = connect_peers(job, open_channel), len(job.stages)
    for replica in range(job.fit.replicas):
        forward = connect(job.forward_links, count, job.capacity, open_channel)
        backward = connect(job.backward_links, count, job.capacity, open_channel)
        for stage, ends in enumerate(connections[replica * count :][:count]):
            ends.forward, ends.backward = forward[stage], backward[stage]
    return connections


def connect_peers(job: TrainingJob, open_channel: OpenChannel) -> list[Connections]:
    """The leader with everyone, and any two that share a weight."""
    connections = [Connections() for _ in job.ranks]
    for (a, (_, first)), (b, (_, second)) in permutations(enumerate(job.ranks), 2):
        if 0 in (a, b) or job.shared_weights(first, second):
            connections[a].to_peers[b], connections[b].from_peers[a] = open_channel(1)
    return connections


class Peers:
    def __init__(
        self, job: TrainingJob, rank: int, connections: Connections, device: Device | None = None
    ) -> None:
        """With a `device`, messages cross its link."""
        self._rank, self._count, self._device = rank, len(job.ranks), device or Device()
        self._senders = {peer: Sender(end) for peer, end in connections.to_peers.items()}
        self._receivers = {peer: Receiver(end) for peer, end in connections.from_peers.items()}
        stage = job.ranks[rank][1]
        shared = {peer: job.shared_weights(stage, job.ranks[peer][1]) for peer in self._senders}
        self._shared = {peer: names for peer, names in sorted(shared.items()) if names}
        self.shared_names = sorted({name for names in self._shared.values() for name in names})

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, in rank order, for every process. It is also a barrier."""
        if self._rank:
            self._send(0, value)
            return list(self._take(0))
        values = [value, *(self._take(peer) for peer in range(1, self._count))]
        for peer in self._senders:
            self._send(peer, values)
        return values

    def _send(self, peer: int, value: Any, arrays: Sequence[Any] = ()) -> None:
        self._senders[peer].wait()
        due = self._device.dispatch(sum(array.nbytes for array in arrays))
        self._senders[peer].send([due, value], arrays)

    def _receive(self, peer: int) -> tuple[Any, list[Any]]:
        (due, value), arrays = self._receivers[peer].receive()
        self._device.await_delivery(due, sum(array.nbytes for array in arrays))
        return value, arrays

    def _take(self, peer: int) -> Any:
        value, _ = self._receive(peer)
        self._receivers[peer].release()
        return value

    def combine(
        self, arrays: Mapping[str, Any], use: Callable[[str, list[tuple[int, Any]]], None]
    ) -> None:
        """Hand `use` each shared array's copies in rank order, so that all reach the same bits."""
        for peer, names in self._shared.items():
            self._send(peer, None, [np.asarray(arrays[name]) for name in names])
        copies = {name: {self._rank: np.asarray(arrays[name])} for name in self.shared_names}
        for peer, names in self._shared.items():
            for name, array in zip(names, self._receive(peer)[1], strict=True):
                copies[name][peer] = array
        for name, by_rank in copies.items():
            use(name, sorted(by_rank.items()))
        for peer in self._shared:
            self._receivers[peer].release()
