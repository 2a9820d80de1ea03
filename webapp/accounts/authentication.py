from typing import Any

from drf_spectacular.authentication import SessionScheme, TokenScheme
from rest_framework.authentication import SessionAuthentication, TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from webapp.accounts.models import Token


class BearerAuthentication(TokenAuthentication):
    keyword = "Bearer"

    def authenticate_credentials(self, key: str) -> tuple[Any, Token]:
        token = Token.find(key)
        if token is None:
            raise AuthenticationFailed(
                "The token is unknown, expired or revoked. Make a new one on the account page."
            )
        return token.owner, token


class BearerScheme(TokenScheme):  # type: ignore[no-untyped-call]
    target_class = f"{__name__}.BearerAuthentication"
    name = "bearerToken"
    priority = 0


class PageAuthentication(SessionAuthentication):
    """The session cookie. All tabs share it, so each page also says whose it is."""

    def authenticate(self, request: Request) -> tuple[Any, None] | None:
        signed_in = super().authenticate(request)
        page_user = request.headers.get("X-Page-User")
        if signed_in and page_user and page_user != str(signed_in[0].pk):
            detail = f"This browser is now signed in as {signed_in[0].get_username()}."
            raise AuthenticationFailed(detail, "other_user")
        return signed_in


class PageScheme(SessionScheme):  # type: ignore[no-untyped-call]
    target_class = f"{__name__}.PageAuthentication"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        description = (
            "For the site's own pages. If the header X-Page-User holds another id than that of "
            "the session's user, the answer is a 401 with the code other_user."
        )
        definition = super().get_security_definition(auto_schema)  # type: ignore[no-untyped-call]
        return {**definition, "description": description}
