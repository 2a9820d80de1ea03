"""Bounds what a user's requests hold in a web process. Bodies stay, to be sent again."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from starlette.exceptions import HTTPException
from starlette.requests import Request

from partitioner.runtime.serving.settings import DEFAULT_REQUEST_MB

MOST_BYTES = DEFAULT_REQUEST_MB * 10**6
# A deployment that listens has a shorter queue of its own.
MOST_REQUESTS = 512
_MOST_HELD_BYTES = 2 * MOST_BYTES
_STALLED_SECONDS = 30.0


class Room:
    def __init__(self) -> None:
        self._requests, self._bytes = Counter[int](), Counter[int]()

    @contextlib.asynccontextmanager
    async def body(self, user_id: int, request: Request, most_bytes: int) -> AsyncIterator[bytes]:
        """It counts until the block ends."""
        _require_size(int(request.headers.get("Content-Length", 0)), most_bytes)
        if self._requests[user_id] >= MOST_REQUESTS:
            raise HTTPException(429, f"You have {MOST_REQUESTS} requests open. Try again.")
        parts, size, chunks = [], 0, request.stream()
        self._requests[user_id] += 1
        try:
            while chunk := await _next(chunks):
                parts.append(chunk)
                size += len(chunk)
                self._bytes[user_id] += len(chunk)
                _require_size(size, most_bytes)
                if self._bytes[user_id] > _MOST_HELD_BYTES:
                    raise HTTPException(429, "Too many large requests are waiting. Try again.")
            body = b"".join(parts)
            parts.clear()
            yield body
        finally:
            self._requests[user_id] -= 1
            self._bytes[user_id] -= size


async def _next(chunks: AsyncIterator[bytes]) -> bytes:
    try:
        async with asyncio.timeout(_STALLED_SECONDS):
            return await anext(chunks)
    except TimeoutError:
        raise HTTPException(408, "The rest of the request did not come.") from None


def _require_size(size: int, most_bytes: int) -> None:
    if size > most_bytes:
        limit = f"{most_bytes / 1e6:,g} MB"
        raise HTTPException(413, f"A request may have {limit}. Send less at a time.")
