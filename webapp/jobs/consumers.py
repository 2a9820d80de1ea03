"""The websocket that follows one job."""

import asyncio
from contextlib import aclosing
from typing import Any
from urllib.parse import parse_qs, urlsplit

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings
from django.http.request import split_domain_port, validate_host

from webapp.accounts.models import Token
from webapp.jobs.models import Job
from webapp.jobs.tailer import tailer


class JobConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    _relay: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        job_id = self.scope["url_route"]["kwargs"]["job_id"]
        after = parse_qs(self.scope["query_string"].decode("latin-1")).get("after", ["0"])[0]
        valid = after.isdecimal() and len(after) < 10
        if not valid or not await database_sync_to_async(_may_watch)(self.scope, job_id):
            await self.close()
            return
        await self.accept()
        self._relay = asyncio.create_task(self._send_events(job_id, int(after)))

    async def _send_events(self, job_id: int, after: int) -> None:
        async with aclosing(tailer.follow(job_id, after)) as messages:
            async for message in messages:
                await self.send_json(message)
        await self.close(1000)

    async def receive(self, *_: Any, **__: Any) -> None:
        """Clients have nothing to say."""

    async def disconnect(self, code: int) -> None:
        if self._relay is not None:
            self._relay.cancel()
            await asyncio.gather(self._relay, return_exceptions=True)


def _may_watch(scope: dict[str, Any], job_id: int) -> bool:
    headers = {key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]}
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        token = Token.find(secret.strip())
        user = token and token.owner
    else:
        user = scope["user"] if _same_origin(headers) else None
    return user is not None and Job.objects.visible_to(user).filter(pk=job_id).exists()


def _same_origin(headers: dict[str, str]) -> bool:
    """Browsers send cookies with any site's sockets, but always say which site that is."""
    host = headers.get("host", "")
    allowed = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
    return allowed and ("origin" not in headers or urlsplit(headers["origin"]).netloc == host)
