"""What a web process knows of callers and their deployments. It is up to a second old."""

from dataclasses import dataclass

from starlette.exceptions import HTTPException

from partitioner.wording import name_some
from webapp.deployments.callers import Caller, Credentials, Refused, identify
from webapp.deployments.fronts import Front
from webapp.deployments.models import Deployment, DeploymentState
from webapp.deployments.recent import Recent, in_thread

_FRESH_SECONDS = 1.0
_MOST_SHOWN_CHARACTERS = 100


@dataclass(frozen=True)
class Entry:
    """`problem` says why it is not ready."""

    id: int
    name: str
    state: str
    problem: str | None
    created: int
    front: Front | None


def _entries_of(user_id: int) -> dict[str, Entry]:
    return {
        row.name: Entry(
            row.pk,
            row.name,
            row.state_now,
            _problem(row),
            int(row.created_at.timestamp()),
            Front(**row.front) if row.front and row.has_worker else None,
        )
        for row in Deployment.objects.filter(owner=user_id).with_presence()
    }


def _problem(row: Deployment) -> str | None:
    if row.state_now == DeploymentState.READY:
        return None
    cause = row.error["detail"] if row.error else row.message
    if row.state == DeploymentState.STOPPED:
        return f"The deployment '{row.name}' is stopped. Start it on its page."
    if row.state == DeploymentState.FAILED:
        return f"The deployment '{row.name}' has failed. {cause}"
    cause = cause if row.has_worker else "No worker runs it just now."
    return f"The deployment '{row.name}' is starting. {cause}".strip()


class Directory:
    def __init__(self) -> None:
        self._callers = Recent[Credentials, Caller | Refused](in_thread(identify), _FRESH_SECONDS)
        self._entries = Recent[int, dict[str, Entry]](in_thread(_entries_of), _FRESH_SECONDS)
        self._silences = Recent[Front, bool](Front.is_silent, _FRESH_SECONDS)

    async def caller(self, credentials: Credentials) -> Caller:
        if isinstance(found := await self._callers.get(credentials), Refused):
            raise found.error()
        return found

    async def entries(self, caller: Caller, *, afresh: bool = False) -> dict[str, Entry]:
        if afresh:
            self._entries.forget(caller.user_id)
        return await self._entries.get(caller.user_id)

    async def entry(self, caller: Caller, name: str) -> Entry:
        """It never refuses on old news, since another process may have just made or started it."""
        entries = await self.entries(caller)
        if name not in entries or not entries[name].front:
            entries = await self.entries(caller, afresh=True)
        if name not in entries:
            own = f"You have {name_some(list(entries))}." if entries else "Serve a partition first."
            shown = name[:_MOST_SHOWN_CHARACTERS]
            raise HTTPException(404, f"You have no deployment named '{shown}'. {own}")
        return entries[name]

    async def is_silent(self, front: Front) -> bool:
        return await self._silences.get(front)

    def forget(self) -> None:
        self._callers.clear()
        self._entries.clear()
