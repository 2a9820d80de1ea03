"""Takes requests in, within bounds, and hands them to threads."""

import asyncio
import contextlib
import zlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

_R = TypeVar("_R")

_STALLED_SECONDS = 30.0
# All bodies together may be so many times the limit of one.
_BODIES_HELD = 4
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS


class Desk:
    """`at_once` requests are worked on, and `queue` more may wait. Only the event loop uses it."""

    def __init__(self, at_once: int, queue: int, most_bytes: int) -> None:
        self._threads = ThreadPoolExecutor(at_once)
        self._at_once, self._places, self._most_bytes = at_once, at_once + queue, most_bytes
        self.taken = self._held_bytes = 0
        self._watches: set[asyncio.Task[None]] = set()

    @property
    def waiting(self) -> int:
        return max(0, self.taken - self._at_once)

    async def start(
        self,
        request: Request,
        work: Callable[[bytes], _R],
        on_gone: Callable[[], object] = lambda: None,
    ) -> "asyncio.Future[_R]":
        """`work` gets the body. If the client leaves, it is dropped, or `on_gone` is called."""
        self._require_place()
        # The pool keeps work that was dropped until a thread is free, so the body stays out of it.
        held = [await self._read(request)]
        self._require_place()
        size = len(held[0])
        self.taken, self._held_bytes = self.taken + 1, self._held_bytes + size
        encoding = request.headers.get("Content-Encoding", "identity")
        started = self._threads.submit(lambda: work(self._inflated(held.pop(), encoding)))
        watch = asyncio.create_task(_watch(request, started, on_gone))
        self._watches.add(watch)

        def release(done: "asyncio.Future[_R]") -> None:
            self.taken, self._held_bytes = self.taken - 1, self._held_bytes - size
            held.clear()
            self._watches.discard(watch)
            watch.cancel()
            if not done.cancelled():
                done.exception()  # nobody else looks at it once the client has left

        result = asyncio.wrap_future(started)
        result.add_done_callback(release)
        return result

    async def run(self, request: Request, work: Callable[[bytes], _R]) -> _R:
        return await outcome(await self.start(request, work))

    def _require_place(self) -> None:
        if self.taken >= self._places:
            raise HTTPException(429, f"The queue is full, with {self.taken} requests. Try again.")

    def _require_size(self, size: int) -> None:
        if size > self._most_bytes:
            limit = f"{self._most_bytes / 1e6:,g} MB"
            raise HTTPException(413, f"A request may have {limit}. Send less at a time.")

    async def _read(self, request: Request) -> bytes:
        self._require_size(int(request.headers.get("Content-Length", 0)))
        parts, size, chunks = [], 0, request.stream()
        try:
            while chunk := await asyncio.wait_for(anext(chunks), _STALLED_SECONDS):
                parts.append(chunk)
                size, self._held_bytes = size + len(chunk), self._held_bytes + len(chunk)
                self._require_size(size)
                if self._held_bytes > _BODIES_HELD * self._most_bytes:
                    raise HTTPException(429, "Too many large requests are waiting. Try again.")
        except TimeoutError:
            raise HTTPException(408, "The rest of the request did not come.") from None
        finally:
            self._held_bytes -= size
        return b"".join(parts)

    def _inflated(self, body: bytes, encoding: str) -> bytes:
        if encoding == "identity":
            return body
        if encoding not in ("gzip", "deflate"):
            raise HTTPException(415, "Content-Encoding may be gzip or deflate.")
        try:
            body = zlib.decompressobj(_GZIP_OR_DEFLATE).decompress(body, self._most_bytes + 1)
        except zlib.error:
            raise ValueError(f"The body is not in {encoding}, as its header says.") from None
        self._require_size(len(body))
        return body


async def _watch(request: Request, work: "Future[_R]", on_gone: Callable[[], object]) -> None:
    with contextlib.suppress(ClientDisconnect):
        while (await request.receive())["type"] != "http.disconnect":
            pass
    if not work.cancel():
        on_gone()


async def outcome(work: "asyncio.Future[_R]") -> _R:
    await asyncio.wait([work])
    if work.cancelled():
        raise ClientDisconnect
    return work.result()
