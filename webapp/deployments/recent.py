"""Answers that many requests share, so that the database is asked seldom."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, Generic, TypeVar

from django.db import connections

_Key = TypeVar("_Key", bound=Hashable)
_R = TypeVar("_R")


class Recent(Generic[_Key, _R]):
    """Keeps each answer, or its error, for some `seconds`. Only the event loop uses it."""

    def __init__(self, ask: Callable[[_Key], Awaitable[_R]], seconds: float) -> None:
        self._ask, self._seconds = ask, seconds
        self._answers: dict[_Key, asyncio.Future[_R]] = {}

    async def get(self, key: _Key) -> _R:
        if (answer := self._answers.get(key)) is None:
            self._answers[key] = answer = asyncio.ensure_future(self._ask(key))
            answer.add_done_callback(lambda done: self._expire(key, done))
        # Others wait for it too, whatever becomes of this request.
        return await asyncio.shield(answer)

    def _expire(self, key: _Key, answer: "asyncio.Future[_R]") -> None:
        def drop() -> None:
            if self._answers.get(key) is answer:
                del self._answers[key]

        if not answer.cancelled():
            answer.exception()  # all who asked may have left
        asyncio.get_running_loop().call_later(self._seconds, drop)

    def forget(self, key: _Key) -> None:
        self._answers.pop(key, None)

    def clear(self) -> None:
        self._answers.clear()


def in_thread(query: Callable[[Any], _R]) -> Callable[[Any], Awaitable[_R]]:
    """It holds its connection to the database no longer than it must."""

    def run(key: Any) -> _R:
        try:
            return query(key)
        finally:
            connections.close_all()

    return lambda key: asyncio.to_thread(run, key)
