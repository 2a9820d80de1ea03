"""An HTTP server for some routes: its socket, its token, and its answers to failures."""

import hmac
import ipaddress
import os
import socket
import ssl
from collections.abc import Sequence

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from .protocol import BUNDLE_HEADER
from .refusals import explained, refusal
from .settings import Settings

# A load balancer has no token.
_OPEN_PATHS = ("/v2/health/live", "/v2/health/ready")


class Server:
    """It listens from the start, so a port that is taken shows before any stage has loaded."""

    def __init__(self, settings: Settings, bundle: str) -> None:
        self._settings, self._bundle = settings, bundle
        self._router = Router(redirect_slashes=False, default=_unknown)
        self._config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            http="h11",  # it bounds the headers, which httptools does not
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=2,
            ssl_certfile=settings.certificate,
            ssl_keyfile=settings.key,
        )
        try:
            self._config.load()
        except (ssl.SSLError, OSError) as error:
            raise ValueError(
                f"The certificate '{settings.certificate}' and its key cannot be used: "
                f"{error.strerror}. Give both in PEM."
            ) from None
        self._server, self._listener = uvicorn.Server(self._config), _listening(settings)
        host, port = self._listener.getsockname()[:2]
        self._is_exposed = not ipaddress.ip_address(host).is_loopback
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"http{'s' if settings.certificate else ''}://{host}:{port}"

    @property
    def warning(self) -> str | None:
        if self._is_exposed and not self._settings.token:
            return "Anyone who can reach this address may use it. Give it a --token."
        if self._is_exposed and not self._settings.certificate:
            return "The token and all requests travel unencrypted. Give it a --certificate."
        return None

    def run(self, routes: Sequence[Route]) -> None:
        """Until `stop`, or in the main thread, until a signal."""
        self._router.routes.extend(routes)
        self._server.run([self._listener])

    def stop(self) -> None:
        self._server.should_exit = True

    def close(self) -> None:
        self._listener.close()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            self._admit(scope["path"], Headers(scope=scope))
            await self._router(scope, receive, send)
        except ClientDisconnect:
            await Response(status_code=499)(scope, receive, send)
        except Exception as error:  # each runtime has classes of its own
            await refusal(scope["path"], *explained(error))(scope, receive, send)

    def _admit(self, path: str, headers: Headers) -> None:
        if (token := self._settings.token) and path not in _OPEN_PATHS:
            scheme, _, given = headers.get("Authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                given.encode(), token.encode()
            ):
                raise HTTPException(
                    401, "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
                )
        elif "Origin" in headers:  # any site could have a visitor's browser post to loopback
            raise HTTPException(403, "Web pages may only call a server that has a token.")
        if headers.get(BUNDLE_HEADER, self._bundle) != self._bundle:
            raise HTTPException(
                409, "It serves another bundle. Give both computers their files from one split."
            )


async def _unknown(scope: Scope, receive: Receive, _: Send) -> None:
    request = Request(scope, receive)
    raise HTTPException(404, f"There is no {request.url.path} here. /v2/models lists the models.")


def _listening(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=1024)
    except (OSError, OverflowError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "there is no such address"
        raise ValueError(
            f"Cannot listen on {settings.host} port {settings.port}: {cause}. Choose another with "
            "--port or --host."
        ) from None
    # Accepted sockets inherit this. Without it, each small response waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
