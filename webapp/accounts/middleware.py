"""A page may be older than the browser's session, or outlast it."""

from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.utils.cache import add_never_cache_headers
from django.utils.deprecation import MiddlewareMixin

from webapp.accounts.views import refuse_form

# These do not act for a user, so it does not matter whose page they were sent from.
_ANYONES_FORMS = ("login", "logout")


class OldPageMiddleware(MiddlewareMixin):
    def process_view(self, request: HttpRequest, view: Any, *_: Any) -> HttpResponse | None:
        """Refuse a form from one user's page while another is signed in, or nobody."""
        # The API reads its bodies itself, and makes this check as it authenticates.
        if request.method != "POST" or getattr(view, "csrf_exempt", False):
            return None
        if request.resolver_match and request.resolver_match.url_name in _ANYONES_FORMS:
            return None
        page_user = request.POST.get("page_user")
        if page_user and page_user != str(request.user.pk):
            cause = "other_user" if request.user.is_authenticated else "signed_out"
            return refuse_form(request, cause, status=409)
        return None

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        # Browsers send this header when they open an address, as for a link to a download.
        followed_link = request.method == "GET" and "Upgrade-Insecure-Requests" in request.headers
        if response.status_code == 401 and followed_link:
            response = redirect_to_login(request.get_full_path())
        # The Back button would show a stored page, even after signing out.
        if response.get("Content-Type", "").startswith("text/html"):
            add_never_cache_headers(response)
        return response
