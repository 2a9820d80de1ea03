"""Failures, as each protocol spells them."""

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from .link import UnavailableError

_CODES = {
    400: "invalid_request",
    401: "invalid_api_key",
    403: "forbidden",
    404: "not_found",
    413: "request_too_large",
    429: "rate_limit_exceeded",
    503: "unavailable",
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}
_MOST_CHARACTERS = 2000


def explained(error: BaseException) -> tuple[int, str]:
    """In the runtime, a user's mistake is a ValueError."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    status = 503 if isinstance(error, UnavailableError) else 500
    return 400 if isinstance(error, ValueError) else status, str(error) or type(error).__name__


def error_body(path: str, status: int, message: str) -> dict[str, object]:
    # It may repeat a name from the request, of any length and with halves of characters.
    message = message[:_MOST_CHARACTERS].encode(errors="replace").decode()
    if not path.startswith("/v1/"):
        return {"error": message}
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": _CODES.get(status)}}


def refusal(path: str, status: int, message: str) -> JSONResponse:
    return JSONResponse(error_body(path, status, message), status, _HEADERS.get(status))
