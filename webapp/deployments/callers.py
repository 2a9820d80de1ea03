"""Who calls the served routes, by the API's own rules."""

import io
from dataclasses import dataclass
from typing import NamedTuple

from django.contrib.auth.middleware import AuthenticationMiddleware
from django.contrib.sessions.middleware import SessionMiddleware
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from starlette.exceptions import HTTPException
from starlette.types import Scope

from webapp.accounts.authentication import BearerAuthentication, PageAuthentication

_DECIDING_HEADERS = frozenset(
    (b"host", b"authorization", b"cookie", b"x-csrftoken", b"origin", b"referer", b"x-page-user")
)


class Credentials(NamedTuple):
    """All of a request that decides who it is from. Equal ones share their verdict."""

    method: str
    scheme: str
    headers: tuple[tuple[bytes, bytes], ...]

    @classmethod
    def of(cls, scope: Scope) -> "Credentials":
        headers = tuple((key, value) for key, value in scope["headers"] if key in _DECIDING_HEADERS)
        return cls(scope["method"], scope["scheme"], headers)


@dataclass(frozen=True)
class Caller:
    user_id: int
    read_only: bool


@dataclass(frozen=True)
class Refused:
    """No exception, since many requests raise it, and each would add to one's traceback."""

    status: int
    detail: str

    def error(self) -> HTTPException:
        return HTTPException(self.status, self.detail)


def identify(credentials: Credentials) -> Caller | Refused:
    plain = ASGIRequest({**credentials._asdict(), "path": "/"}, io.BytesIO())
    try:
        plain.get_host()
    except DisallowedHost:
        return Refused(400, "This host name is not one of the server's STAGECUT_ALLOWED_HOSTS.")
    for middleware in (SessionMiddleware, AuthenticationMiddleware):
        middleware(lambda _: HttpResponse()).process_request(plain)
    request = Request(plain, authenticators=[BearerAuthentication(), PageAuthentication()])
    try:
        user_id = request.user.pk
    except APIException as error:
        return Refused(error.status_code, str(error.detail))
    if user_id is None:
        detail = "Send the header 'Authorization: Bearer TOKEN'. The account page makes tokens."
        return Refused(401, detail)
    return Caller(user_id, getattr(request.auth, "read_only", False))
