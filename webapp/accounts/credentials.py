"""What a lasting connection signed in with, and whether that still holds."""

from collections.abc import Collection
from dataclasses import dataclass

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone

from webapp.accounts.models import Token


@dataclass(frozen=True)
class TokenCredential:
    user_id: int
    token_id: int


@dataclass(frozen=True)
class SessionCredential:
    user_id: int
    session_key: str
    # Django ends a session when the user's stored password is no longer the one that began it.
    password_hash: str


Credential = TokenCredential | SessionCredential


def end_sessions(user: User) -> None:
    """Django only refuses a deactivated user's sessions, so they would return with the account."""
    for session in Session.objects.filter(expire_date__gt=timezone.now()):
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            session.delete()


def still_valid(credentials: Collection[Credential]) -> set[Credential]:
    tokens = [each for each in credentials if isinstance(each, TokenCredential)]
    sessions = [each for each in credentials if isinstance(each, SessionCredential)]
    return {*_valid_tokens(tokens), *_valid_sessions(sessions)}


def _valid_tokens(tokens: list[TokenCredential]) -> list[TokenCredential]:
    usable = Token.usable().filter(pk__in=[token.token_id for token in tokens])
    ids = set(usable.values_list("pk", flat=True))
    return [token for token in tokens if token.token_id in ids]


def _valid_sessions(sessions: list[SessionCredential]) -> list[SessionCredential]:
    unexpired = Session.objects.filter(
        pk__in=[session.session_key for session in sessions], expire_date__gt=timezone.now()
    )
    keys = set(unexpired.values_list("pk", flat=True))
    active = User.objects.filter(pk__in=[session.user_id for session in sessions], is_active=True)
    passwords = dict(active.values_list("pk", "password"))
    return [
        session
        for session in sessions
        if session.session_key in keys and passwords.get(session.user_id) == session.password_hash
    ]
