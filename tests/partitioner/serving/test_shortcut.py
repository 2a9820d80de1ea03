"""Calls to a stage on the same computer."""

from contextlib import closing

import pytest

from partitioner.runtime.serving.protocol import HEADER_LENGTH
from partitioner.runtime.serving.refusals import explained
from partitioner.runtime.serving.shortcut import Shortcut, open_shortcut


def reversing(header_length, body):
    if not body:
        raise ValueError("It is empty.")
    return body[::-1], {HEADER_LENGTH: header_length}


def test_calls_and_failures_follow_each_other_on_one_connection():
    large = bytes(range(256)) * 100_000
    with closing(Shortcut(open_shortcut(reversing, explained, "secret"), "secret")) as stage:
        assert stage.ask(large, "7") == (200, large[::-1], "7")
        failed = stage.ask(b"", None)
        assert (failed.status, failed.error) == (400, "It is empty.")
        assert stage.ask(b"ab", None) == (200, b"ba", None)


def test_another_token_gets_no_answer():
    port = open_shortcut(reversing, explained, "secret")
    with closing(Shortcut(port, "secres")) as stage, pytest.raises(ConnectionError):
        stage.ask(b"ab", None)
