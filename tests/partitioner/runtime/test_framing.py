import socket

import pytest

from partitioner.runtime.framing import read_json, send_json, take_json

MESSAGES = [["notice", {"message": "two\nlines, and ü"}], None, list(range(300))]


@pytest.fixture
def link():
    ours, theirs = socket.socketpair()
    with theirs:
        for message in MESSAGES:
            send_json(theirs, message)
    with ours:
        yield ours


def test_messages_arrive_whole_until_the_peer_ends(link):
    assert [read_json(link) for _ in MESSAGES] == MESSAGES
    with pytest.raises(EOFError):
        read_json(link)


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_messages_are_put_together_from_pieces_of_any_size(link, size):
    unread, taken = bytearray(), []
    while piece := link.recv(size):
        unread += piece
        taken += take_json(unread)
    assert (taken, unread) == (MESSAGES, b"")
