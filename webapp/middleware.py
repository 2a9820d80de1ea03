"""Guards around every request."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin
from rest_framework.exceptions import ValidationError

from webapp.api.errors import invalid_request
from webapp.api.text import require_storable_request

# Plotly styles its charts inline, and draws downloads through blobs.
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)

View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(get_response: View) -> View:
    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", _POLICY)
        return response

    return respond


def refuse_untrusted_proxy(get_response: View) -> View:
    """The redirect to HTTPS would come back through the same proxy, for ever."""

    def respond(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        claims_https = request.headers.get("X-Forwarded-Proto") == "https"
        redirected = settings.SECURE_SSL_REDIRECT and response.status_code == 301
        if not (redirected and claims_https) or request.is_secure():
            return response
        detail = (
            f"This request came through a proxy at {request.META['REMOTE_ADDR']}, which Stagecut "
            "does not trust. An administrator can add that address to STAGECUT_TRUSTED_PROXIES."
        )
        return _refusal(request, 400, {"code": "untrusted_proxy", "detail": detail})

    return respond


class StorableText(MiddlewareMixin):
    def process_view(self, request: HttpRequest, *_: Any) -> HttpResponse | None:
        try:
            # The API's parsers check its bodies, once the sender is known.
            require_storable_request(request, with_form=not _is_for_api(request))
        except ValidationError as error:
            return _refusal(request, 400, invalid_request(error))
        return None


def _is_for_api(request: HttpRequest) -> bool:
    return request.path.startswith("/api/")


def _refusal(request: HttpRequest, status: int, error: dict[str, Any]) -> HttpResponse:
    if _is_for_api(request):
        return JsonResponse(error, status=status)
    return HttpResponse(error["detail"], "text/plain; charset=utf-8", status)
