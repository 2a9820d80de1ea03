"""The way of activations, or of gradients, through one stage."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from partitioner.execution.channels import Ends
from partitioner.runtime.arrays import Feeds
from partitioner.runtime.channel import Receiver, Sender
from partitioner.training.emulation import Device


class Route:
    """`number` is the micro-batch's."""

    def __init__(self, ends: Ends, device: Device) -> None:
        self._incoming = [(Receiver(end), keys) for end, keys in ends.incoming]
        self._outgoing = [(Sender(end), keys) for end, keys in ends.outgoing]
        self._device = device

    def receive(self, number: int) -> Feeds:
        """Copies that outlive their slots. A tensor that comes from several senders is summed."""
        values: Feeds = {}
        for channel, keys in self._incoming:
            due, arrays = channel.receive()
            for key, array in zip(keys, arrays, strict=True):
                values[key] = values[key] + array if key in values else array.copy()
            channel.release()
            self._device.await_delivery(due, sum(array.nbytes for array in arrays), number)
        return values

    def send(self, values: Mapping[str, Any], number: int) -> None:
        for channel, keys in self._outgoing:
            arrays = [np.asarray(values[key]) for key in keys]
            channel.wait()
            due = self._device.dispatch(sum(array.nbytes for array in arrays), number)
            channel.send(due, arrays)
