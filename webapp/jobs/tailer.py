"""One reader of the event table for each web process, however many sockets listen."""

import asyncio
import contextvars
import logging
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Any

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connection
from django.db.models import Q

from webapp.jobs.models import UNFINISHED, Event, Job

_POLL_SECONDS = 0.05
_MOST_EVENTS_A_POLL = 500
# SQLite refuses a condition that is 1,000 terms deep.
_MOST_JOBS_A_QUERY = 250

Message = dict[str, Any]
logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Listener:
    job_id: int
    seen: int
    # None ends the stream.
    queue: asyncio.Queue[Message | None] = field(default_factory=asyncio.Queue)


class Tailer:
    def __init__(self) -> None:
        self._listeners: set[_Listener] = set()
        self._task: asyncio.Task[None] | None = None

    async def follow(self, job_id: int, after: int) -> AsyncGenerator[Message, None]:
        """Each of a job's events past number `after`, once and in order, until it has finished.

        A deleted job never finishes. `access` ends its sockets, and says why.
        """
        listener = _Listener(job_id, after)
        self._listeners.add(listener)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._poll(), context=contextvars.Context())
        try:
            while (message := await listener.queue.get()) is not None:
                yield message
        finally:
            self._listeners.discard(listener)

    async def _poll(self) -> None:
        while listeners := list(self._listeners):
            cursors: dict[int, int] = {}
            for listener in listeners:
                cursors[listener.job_id] = min(listener.seen, cursors.get(listener.job_id, 2**31))
            messages, ends = await sync_to_async(_read)(cursors)
            for listener in listeners:
                for message in messages.get(listener.job_id, ()):
                    if message["seq"] > listener.seen:
                        listener.seen = message["seq"]
                        listener.queue.put_nowait(message)
                if listener.seen >= ends.get(listener.job_id, float("inf")):
                    listener.queue.put_nowait(None)
                    self._listeners.discard(listener)
            await asyncio.sleep(_POLL_SECONDS)


def _read(cursors: dict[int, int]) -> tuple[dict[int, list[Message]], dict[int, int]]:
    """New events by job, and the last number of each job that will get no more."""
    messages: dict[int, list[Message]] = {}
    ends: dict[int, int] = {}
    try:
        wanted = []
        for pk, state, last in Job.objects.filter(pk__in=cursors).values_list(
            "pk", "state", "last_seq"
        ):
            if state not in UNFINISHED:
                ends[pk] = last
            if last > cursors[pk]:
                upto = cursors[pk] + _MOST_EVENTS_A_POLL
                wanted.append(Q(job_id=pk, seq__gt=cursors[pk], seq__lte=upto))
        for start in range(0, len(wanted), _MOST_JOBS_A_QUERY):
            any_of = Q(*wanted[start : start + _MOST_JOBS_A_QUERY], _connector=Q.OR)
            for event in Event.objects.filter(any_of):
                messages.setdefault(event.job_id, []).append(event.to_message())
    except DatabaseError:
        logger.warning("Events cannot be read", exc_info=True)
        connection.close()
        return {}, {}
    return messages, ends


tailer = Tailer()
