"""Passes one request on to its deployment. It ends with its answer or with a clear error."""

import asyncio
import contextlib
import json
import time
from collections.abc import Coroutine
from typing import Any

import aiohttp
from django.db import Error as DatabaseError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message, Send

from partitioner.runtime.serving.protocol import HEADER_LENGTH
from partitioner.runtime.serving.refusals import error_body
from partitioner.runtime.serving.remote import PATIENCE_SECONDS
from webapp.deployments.callers import Caller, Credentials
from webapp.deployments.directory import Directory, Entry
from webapp.deployments.fronts import BREAKS, AbsentError, Front
from webapp.deployments.models import ACTIVE

# So that a request which itself brings the front down cannot do so for ever.
_MOST_BREAKS = 3
_LOOKING_SECONDS, _RETRYING_SECONDS = 1.0, 0.2
_BROKEN = "The deployment '{}' ended while it answered. Send the request again."
_UNREACHED = (
    "The deployment '{}' cannot be reached. Try again. A worker on another computer than the web "
    "server needs STAGECUT_WORKER_ADDRESS."
)
# Cookies and the caller's token stay here.
_PASSED_ON = ("Content-Type", "Content-Encoding", HEADER_LENGTH)
_PASSED_BACK = {
    *(b"content-type", b"content-length", b"retry-after", b"cache-control", b"x-accel-buffering"),
    HEADER_LENGTH.lower().encode(),
}
_EVENT_END = b"\n\n"
# What is yet to be sent, once the front has ended its answer.
_Rest = list[Message]


class _LostError(Exception):
    """The front has been replaced, or is frozen."""


class Relay:
    """Until the answer begins, the request can be sent again."""

    def __init__(
        self, directory: Directory, request: Request, caller: Caller, entry: Entry, send: Send
    ) -> None:
        self._directory, self._request, self._caller = directory, request, caller
        self._entry, self._send, self._has_begun = entry, send, False

    async def run(self, path: str, body: bytes, patience: float = PATIENCE_SECONDS) -> None:
        self._gone = asyncio.create_task(_until_gone(self._request))
        try:
            for message in await self._persist(path, body, patience):
                await self._send(message)
        except HTTPException as error:
            if not self._has_begun:
                raise
            told = json.dumps(error_body("/v1/", error.status_code, error.detail))
            await self._send(_body(f"data: {told}\n\n".encode()))
        finally:
            self._gone.cancel()

    async def _persist(self, path: str, body: bytes, patience: float) -> _Rest:
        name, breaks, deadline = self._entry.name, 0, time.monotonic() + patience
        lost: Front | None = None
        while True:
            if (front := self._entry.front) and front != lost:
                try:
                    return await self._watching(front, self._exchange(front, path, body))
                except AbsentError:
                    pass
                except (_LostError, *BREAKS) as error:
                    breaks, deadline = breaks + 1, time.monotonic() + patience
                    lost = front if isinstance(error, _LostError) else None
            if self._has_begun or breaks >= _MOST_BREAKS:
                raise HTTPException(503, _BROKEN.format(name))
            if self._entry.state not in ACTIVE or time.monotonic() >= deadline:
                raise HTTPException(503, self._entry.problem or _UNREACHED.format(name))
            if (await asyncio.wait([self._gone], timeout=_RETRYING_SECONDS))[0]:
                raise ClientDisconnect
            await self._look_again()

    async def _watching(self, front: Front, exchange: Coroutine[Any, Any, _Rest]) -> _Rest:
        """Cancelling the exchange closes its connection, and the front then drops the work."""
        work = asyncio.create_task(exchange)
        tasks: list[asyncio.Task[Any]] = [work]
        try:
            first = asyncio.FIRST_COMPLETED
            done, _ = await asyncio.wait(
                [work, self._gone], timeout=_LOOKING_SECONDS, return_when=first
            )
            if not done:
                tasks += map(asyncio.create_task, (self._recheck(front), self._listen(front)))
                done, _ = await asyncio.wait([*tasks, self._gone], return_when=first)
            if work not in done:
                raise done.pop().exception() or ClientDisconnect()
            return work.result()
        finally:
            for task in tasks:
                if not task.cancel():
                    task.exception()

    async def _recheck(self, front: Front) -> None:
        while True:
            await self._look_again()
            if self._entry.front != front:
                raise _LostError
            await asyncio.sleep(_LOOKING_SECONDS)

    async def _listen(self, front: Front) -> None:
        while not await self._directory.is_silent(front):
            await asyncio.sleep(_LOOKING_SECONDS)
        raise _LostError

    async def _look_again(self) -> None:
        """A new deployment of the same name is not the one that was asked."""
        with contextlib.suppress(DatabaseError, TimeoutError):
            async with asyncio.timeout(2 * _LOOKING_SECONDS):
                await self._directory.caller(Credentials.of(self._request.scope))
                found = (await self._directory.entries(self._caller)).get(self._entry.name)
            if found is None or found.id != self._entry.id:
                raise HTTPException(404, f"The deployment '{self._entry.name}' has been deleted.")
            self._entry = found

    async def _exchange(self, front: Front, path: str, body: bytes) -> _Rest:
        given = self._request.headers
        headers = {key: given[key] for key in _PASSED_ON if key in given}
        async with await front.open(self._request.method, path, headers, body or None) as response:
            if response.content_type == "text/event-stream":
                return await self._stream(response)
            # No error can be told amid a plain body, so it is passed on only once it is whole.
            return [_start(response), _body(await response.read())]

    async def _stream(self, response: aiohttp.ClientResponse) -> _Rest:
        """Only whole events, so that an error can follow any of them."""
        unsent = b""
        async for chunk in response.content.iter_any():
            events, end, unsent = (unsent + chunk).rpartition(_EVENT_END)
            if end and not self._has_begun:
                self._has_begun = True
                await self._send(_start(response))
            if end:
                await self._send(_body(events + end, more=True))
        return [_body(unsent)] if self._has_begun else [_start(response), _body(unsent)]


def _start(response: aiohttp.ClientResponse) -> Message:
    headers = [(key, value) for key, value in response.raw_headers if key.lower() in _PASSED_BACK]
    return {"type": "http.response.start", "status": response.status, "headers": headers}


def _body(content: bytes, more: bool = False) -> Message:
    return {"type": "http.response.body", "body": content, "more_body": more}


async def _until_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
