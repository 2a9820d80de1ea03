import os
import threading
from contextlib import ExitStack
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from partitioner.runtime.channel import Receiver, Sender, open_channel
from partitioner.runtime.framing import Descriptor, PeerGoneError


def channel(capacity):
    def own(end):
        signals, memory = (Descriptor(os.dup(d.number)) for d in (end.signals, end.memory))
        return replace(end, signals=signals, memory=memory)

    with ExitStack() as owner:
        sending, receiving = open_channel(capacity, owner)
        return Sender(own(sending)), Receiver(own(receiving))


def test_tensors_of_any_size_and_type_arrive_whole_and_in_order():
    sender, receiver = channel(2)
    messages = [
        [np.arange(size * 6).reshape(size, 6)[:, ::2], np.ones(size, ml_dtypes.bfloat16), np.True_]
        for size in (1, 0, 5000, 3, 90_000, 2, 7, 2, 7, 2)
    ]
    thread = threading.Thread(target=lambda: [sender.send(n, m) for n, m in enumerate(messages)])
    thread.start()
    for number, sent in enumerate(messages):
        tag, arrays = receiver.receive()
        assert tag == number
        for found, wanted in zip(arrays, sent, strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)
        receiver.release()
    thread.join()


def test_a_slot_that_is_used_again_has_the_new_values_and_their_type():
    sender, receiver = channel(2)
    for number, dtype in enumerate(["int32"] * 6 + ["float32"] * 3 + ["U1", "U2"]):
        sender.send(number, [sent := np.full(3, number).astype(dtype)])
        np.testing.assert_array_equal(receiver.receive()[1][0], sent, strict=True)
        receiver.release()
    for _ in range(5):
        sender.send(None, [np.arange(900)], are_constant=True)
        assert receiver.receive()[1][0].tolist() == list(range(900))
        receiver.release()


def test_a_full_channel_holds_its_sender_back():
    sender, receiver = channel(1)
    sender.send(1, [np.ones(3)])
    second = threading.Thread(target=sender.send, args=(2, [np.zeros(3)]))
    second.start()
    second.join(0.2)
    assert receiver.receive()[1][0].tolist() == [1, 1, 1]
    receiver.release()
    assert receiver.receive()[1][0].tolist() == [0, 0, 0]


def test_a_vanished_sender_does_not_leave_the_receiver_waiting():
    sender, receiver = channel(1)
    del sender
    with pytest.raises(PeerGoneError):
        receiver.receive()
