"""Guards around every request."""

import json
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse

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


def refuse_huge_requests(application: Asgi) -> Asgi:
    """Django stores a whole body before any view sees it, so the size is checked here."""

    async def guarded(scope: Any, receive: Any, send: Any) -> None:
        size = int(dict(scope["headers"]).get(b"content-length", 0))
        if size <= settings.MAX_REQUEST_BYTES:
            await application(scope, receive, send)
            return
        detail = f"The upload has {size:,} bytes, and a file may have 4 GiB. Send a smaller one."
        headers = [(b"content-type", b"application/json"), (b"connection", b"close")]
        await send({"type": "http.response.start", "status": 413, "headers": headers})
        body = json.dumps({"code": "limit_exceeded", "detail": detail}).encode()
        await send({"type": "http.response.body", "body": body})

    return guarded
