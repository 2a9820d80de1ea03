from typing import Any

from drf_spectacular.authentication import TokenScheme
from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed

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
