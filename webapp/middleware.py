"""Guards around every request."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from partitioner.errors import StagecutError, disk_full, is_disk_full

# Plotly styles its charts inline, and draws downloads through blobs.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

Asgi = Callable[[Any, Any, Any], Awaitable[None]]
View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(get_response: View) -> View:
    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", _POLICY)
        return response

    return respond


def guard_uploads(application: Asgi) -> Asgi:
    """Django stores a whole body before any view sees it, so its size is checked here."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        size = int(dict(scope["headers"]).get(b"content-length", 0))
        chunked = not size

        async def counting() -> Any:
            nonlocal size
            message = await receive()
            if chunked:
                size += len(message.get("body", b""))
            if size > settings.MAX_REQUEST_BYTES:
                raise _TooLargeError
            return message

        try:
            if size > settings.MAX_REQUEST_BYTES:
                raise _TooLargeError
            await application(scope, counting, send)
        except _TooLargeError:
            detail = (
                f"The upload has {size:,} bytes, and a file may have 4 GiB. Send a smaller one."
            )
            await _refuse(send, 413, StagecutError("limit_exceeded", detail))
        except OSError as error:
            if not is_disk_full(error):
                raise
            await _refuse(send, 507, disk_full())

    return guarded


class _TooLargeError(Exception):
    pass


async def _refuse(send: Any, status: int, error: StagecutError) -> None:
    headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(error.to_dict()).encode()})
