"""Channels between nodes, with a tap on the wire."""

import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import ml_dtypes
import numpy as np
import pytest

from partitioner.execution.executors.bridge import BRIDGE_NAME, Bridge, _copy
from partitioner.execution.machines.certificates import self_signed
from partitioner.runtime.channel import Receiver, Sender, open_channel
from partitioner.runtime.framing import PeerGoneError

SECRET = b"a patient's scan "


def sender_to(bridge, address):
    with ExitStack() as owner:
        near, far = open_channel(2, owner)
        bridge.send_away(0, far, address)
        return Sender(_copy(near))


def receiver_at(bridge):
    with ExitStack() as owner:
        near, far = open_channel(2, owner)
        bridge.expect(0, near)
        return Receiver(_copy(far))


def tapped(address, seen):
    """An address that leads there. `seen` gets all that passes."""

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                seen.extend(data)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve():
        with listener, listener.accept()[0] as outer, socket.create_connection(address) as inner:
            threading.Thread(target=copy, args=[inner, outer], daemon=True).start()
            copy(outer, inner)

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve, daemon=True).start()
    return listener.getsockname()


@pytest.fixture
def ends():
    identity = self_signed([BRIDGE_NAME])
    return Bridge("127.0.0.1", identity), Bridge("127.0.0.1", identity)


def test_tensors_arrive_whole_and_cannot_be_read_on_the_way(ends):
    seen, receiver = bytearray(), receiver_at(ends[1])
    sender = sender_to(ends[0], tapped(ends[1].address, seen))
    large = np.frombuffer(SECRET * 100_000, "uint8")
    arrays = [large, np.float32(3), np.zeros((0, 2)), np.ones((2, 3), ml_dtypes.bfloat16)]
    sender.send(SECRET.decode(), arrays)
    sender.close()
    tag, come = receiver.receive()
    assert tag == SECRET.decode()
    for sent, found in zip(arrays, come, strict=True):
        np.testing.assert_array_equal(found, sent, strict=True)
    assert len(seen) > large.nbytes
    assert SECRET not in seen
    with pytest.raises(PeerGoneError):
        receiver.receive()
    receiver.close()


def test_a_peer_without_the_jobs_key_neither_gives_nor_gets(ends):
    receiver, trusting = receiver_at(ends[1]), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with (
        trusting.wrap_socket(socket.create_connection(ends[1].address)) as link,
        pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"),
    ):
        link.recv(1)
    misled = sender_to(ends[0], Bridge("127.0.0.1", self_signed([BRIDGE_NAME])).address)
    with pytest.raises(PeerGoneError):
        [misled.send("lost") for _ in range(3)]
    (sender := sender_to(ends[0], ends[1].address)).send("the job's own")
    assert receiver.receive()[0] == "the job's own"
    for end in (misled, sender, receiver):
        end.close()
