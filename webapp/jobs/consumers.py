"""The websocket that follows one job."""

import asyncio
from contextlib import aclosing
from typing import Any
from urllib.parse import parse_qs, urlsplit

from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from django.conf import settings
from django.http.request import split_domain_port, validate_host

from webapp.accounts.credentials import Credential, SessionCredential, TokenCredential
from webapp.accounts.models import Token
from webapp.jobs.access import Watch, checker
from webapp.jobs.models import Job
from webapp.jobs.tailer import tailer


class JobConsumer(AsyncJsonWebsocketConsumer):  # type: ignore[misc]
    _relay: asyncio.Task[None] | None = None

    async def connect(self) -> None:
        job_id = self.scope["url_route"]["kwargs"]["job_id"]
        after = parse_qs(self.scope["query_string"].decode("latin-1")).get("after", ["0"])[0]
        valid = after.isdecimal() and len(after) < 10
        watch = await database_sync_to_async(_admit)(self.scope, job_id) if valid else None
        if watch is None:
            await self.close()
            return
        await self.accept()
        self._relay = asyncio.create_task(self._serve(watch, int(after)))

    async def _serve(self, watch: Watch, after: int) -> None:
        sending = asyncio.create_task(self._send_events(watch.job_id, after))
        ending = asyncio.create_task(checker.until_ended(watch))
        try:
            done, _ = await asyncio.wait((sending, ending), return_when=asyncio.FIRST_COMPLETED)
        finally:
            sending.cancel()
            ending.cancel()
            await asyncio.gather(sending, ending, return_exceptions=True)
        if ending in done:
            await self.close(*ending.result().value)
        else:
            sending.result()  # A failure must not look like the job's end.
            await self.close(1000)

    async def _send_events(self, job_id: int, after: int) -> None:
        async with aclosing(tailer.follow(job_id, after)) as messages:
            async for message in messages:
                await self.send_json(message)

    async def receive(self, *_: Any, **__: Any) -> None:
        """Clients have nothing to say."""

    async def disconnect(self, code: int) -> None:
        if self._relay is not None:
            self._relay.cancel()
            await asyncio.gather(self._relay, return_exceptions=True)


def _admit(scope: dict[str, Any], job_id: int) -> Watch | None:
    headers = {key.decode("latin-1"): value.decode("latin-1") for key, value in scope["headers"]}
    scheme, _, secret = headers.get("authorization", "").partition(" ")
    credential: Credential
    if scheme.lower() == "bearer":
        token = Token.find(secret.strip())
        if token is None:
            return None
        user, credential = token.owner, TokenCredential(token.owner_id, token.pk)
    else:
        user = scope["user"]
        if not user.is_authenticated or not _same_origin(headers):
            return None
        credential = SessionCredential(user.pk, scope["session"].session_key, user.password)
    visible = Job.objects.visible_to(user).filter(pk=job_id).exists()
    return Watch(credential, job_id) if visible else None


def _same_origin(headers: dict[str, str]) -> bool:
    """Browsers send cookies with any site's sockets, but always say which site that is."""
    host = headers.get("host", "")
    allowed = validate_host(split_domain_port(host)[0], settings.ALLOWED_HOSTS)
    return allowed and ("origin" not in headers or urlsplit(headers["origin"]).netloc == host)
