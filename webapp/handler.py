"""Django's handler of HTTP, fitted for large uploads and slow clients."""

import asyncio
import io
from collections.abc import AsyncIterator
from typing import IO, Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler
from django.db import connections
from django.http import HttpResponseBase, JsonResponse

from partitioner import limits
from partitioner.errors import StagecutError, disk_full, is_disk_full
from partitioner.wording import byte_size
from webapp.spool import Spool, spare_bytes


class Handler(ASGIHandler):
    async def handle(self, scope: Any, receive: Any, send: Any) -> None:
        """Django stores a whole body before any view sees it, so a body is refused here."""
        headers = dict(scope["headers"])
        try:
            _require_size(size := int(headers.get(b"content-length", 0)))
            await _require_space(size, receive, is_sending=b"expect" not in headers)
            await super().handle(scope, receive, send)
        except _RefusedError as refusal:
            await self.send_response(refusal.response, send)

    async def read_body(self, receive: Any) -> IO[bytes]:
        """Django would spool it in the system's temporary folder, which is often small."""
        chunks = _chunks(receive)
        try:
            return io.BufferedReader(await _spool(chunks))
        except OSError as error:
            if not is_disk_full(error):
                raise
        await _discard(chunks)
        raise _RefusedError(507, disk_full())

    def create_request(self, scope: Any, body_file: Any) -> Any:
        """A body that came in chunks states no length, and the parsers take that for no body."""
        request, error_response = super().create_request(scope, body_file)
        if request is not None:
            request.META["CONTENT_LENGTH"] = str(body_file.raw.size)
        return request, error_response

    async def send_response(self, response: HttpResponseBase, send: Any) -> None:
        """Django would keep the database connection until the client has read the last byte."""
        await sync_to_async(connections.close_all)()
        await super().send_response(response, send)


class _RefusedError(Exception):
    def __init__(self, status: int, error: StagecutError) -> None:
        headers = {"Connection": "close"}
        self.response = JsonResponse(error.to_dict(), status=status, headers=headers)


def _require_size(size: int) -> None:
    if size > settings.MAX_REQUEST_BYTES:
        detail = (
            f"The upload has at least {byte_size(size)}, and a file may have "
            f"{byte_size(limits.most_model_bytes())}. Send a smaller one."
        )
        raise _RefusedError(413, StagecutError("limit_exceeded", detail))


async def _require_space(size: int, receive: Any, *, is_sending: bool) -> None:
    """A small request must get through on a full disk, as it may delete something."""
    if size <= settings.FILE_UPLOAD_MAX_MEMORY_SIZE:
        return
    try:
        limits.require_space(settings.DATA_DIR, size + spare_bytes(size), "The upload")
    except StagecutError as error:
        if is_sending:
            await _discard(_chunks(receive))
        raise _RefusedError(507, error) from None


async def _discard(chunks: AsyncIterator[bytes]) -> None:
    """A browser that is cut off while it sends shows a network error, and not the answer."""
    async for _ in chunks:
        pass


async def _chunks(receive: Any) -> AsyncIterator[bytes]:
    size, more = 0, True
    while more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise RequestAborted
        chunk, more = message.get("body", b""), message.get("more_body", False)
        size += len(chunk)
        _require_size(size)
        yield chunk


async def _spool(chunks: AsyncIterator[bytes]) -> Spool:
    body = Spool()
    try:
        async for chunk in chunks:
            if body.size + len(chunk) <= settings.FILE_UPLOAD_MAX_MEMORY_SIZE:
                body.add(chunk)
            else:
                # The data folder may be on a slow disk, and other requests share this loop.
                await asyncio.to_thread(body.add, chunk)
        body.rewind()
    except BaseException:
        body.close()
        raise
    return body
