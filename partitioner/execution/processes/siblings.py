"""The children that were started for the same work as this one, and before it."""

from collections.abc import Sequence

_earlier: list[int] = []


def remember(pids: Sequence[int]) -> None:
    _earlier[:] = pids


def earlier() -> list[int]:
    return list(_earlier)
