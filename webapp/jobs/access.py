"""A socket outlasts the request that opened it, so its right to a job is checked again and again.

Each web process asks the database, which is all that they share, about all its sockets at once.
"""

import asyncio
import contextvars
import logging
from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum

from channels.db import database_sync_to_async
from django.db import Error

from webapp.accounts.credentials import Credential, still_valid
from webapp.jobs.models import Job

_CHECK_SECONDS = 1.0

logger = logging.getLogger(__name__)


class Ending(Enum):
    """A websocket's close code, which is 4000 plus the like HTTP status, and its reason."""

    SIGNED_OUT = (4401, "The token, session or account has ended.")
    UNSHARED = (4403, "The job is no longer shared with you.")
    DELETED = (4404, "The job was deleted.")


@dataclass(frozen=True, eq=False)
class Watch:
    credential: Credential
    job_id: int


def find_ended(watches: Collection[Watch]) -> dict[Watch, Ending]:
    """Takes at most four queries, however many the watches are."""
    valid = still_valid({watch.credential for watch in watches})
    viewers = Job.objects.filter(pk__in={watch.job_id for watch in watches}).viewers()
    ended = {}
    for watch in watches:
        if watch.credential not in valid:
            ended[watch] = Ending.SIGNED_OUT
        elif watch.job_id not in viewers:
            ended[watch] = Ending.DELETED
        elif watch.credential.user_id not in viewers[watch.job_id]:
            ended[watch] = Ending.UNSHARED
    return ended


class AccessChecker:
    def __init__(self) -> None:
        self._waiting: dict[Watch, asyncio.Future[Ending]] = {}
        self._task: asyncio.Task[None] | None = None

    async def until_ended(self, watch: Watch) -> Ending:
        self._waiting[watch] = asyncio.get_running_loop().create_future()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll(), context=contextvars.Context())
        try:
            return await self._waiting[watch]
        finally:
            del self._waiting[watch]

    async def _poll(self) -> None:
        while self._waiting:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                ended = await database_sync_to_async(find_ended)(list(self._waiting))
            except Error:
                # Without the database there are no events to hold back either.
                logger.warning("Access to jobs cannot be checked", exc_info=True)
                continue
            for watch, ending in ended.items():
                waiting = self._waiting.get(watch)
                if waiting is not None and not waiting.done():
                    waiting.set_result(ending)


checker = AccessChecker()
