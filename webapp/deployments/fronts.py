"""Connections to the deployments' fronts. Each attempt has a secret, so no other one answers."""

import asyncio
import functools
import ssl
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp

from partitioner.runtime.serving.link import SILENCE_SECONDS
from partitioner.runtime.serving.protocol import BUNDLE_HEADER

# What a server says to the secret or the bundle of another, which had its port before.
_STRANGERS_STATUSES = (401, 409)
# Less than a front keeps an idle connection.
_IDLE_SECONDS = 30.0
_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, asyncio.Task[None]]] = {}


class AbsentError(Exception):
    """The front is not there, so it has not seen the request."""


# The front may have begun the request.
BREAKS = (aiohttp.ClientError, OSError)


@dataclass(frozen=True)
class Front:
    """`authority` is its certificate, in PEM."""

    url: str
    token: str
    bundle: str
    authority: str | None = None

    async def open(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes | AsyncIterator[bytes] | None,
    ) -> aiohttp.ClientResponse:
        """It waits for as long as the answer takes."""
        own = {"Authorization": f"Bearer {self.token}", BUNDLE_HEADER: self.bundle}
        try:
            response = await _session().request(
                method,
                self.url + path,
                headers={**headers, **own},
                data=body,
                allow_redirects=False,
                ssl=_trusting(self.authority) if self.authority else True,
            )
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            raise AbsentError from None
        if response.status in _STRANGERS_STATUSES:
            response.close()
            raise AbsentError
        return response

    async def is_silent(self) -> bool:
        """A request may take as long as it likes, while the front answers other questions."""
        try:
            async with (
                asyncio.timeout(SILENCE_SECONDS),
                await self.open("GET", "/v2", {}, None) as r,
            ):
                await r.read()
        except (TimeoutError, AbsentError):
            return True
        except BREAKS:
            return False
        return False


@functools.lru_cache(256)
def _trusting(authority: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=authority)


def _session() -> aiohttp.ClientSession:
    if (loop := asyncio.get_running_loop()) not in _sessions:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )
        _sessions[loop] = session, loop.create_task(_close_with_loop(session))
    return _sessions[loop][0]


async def _close_with_loop(session: aiohttp.ClientSession) -> None:
    """A loop cancels its tasks as it ends."""
    try:
        async with session:
            await asyncio.Event().wait()
    finally:
        del _sessions[asyncio.get_running_loop()]
