from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme

from webapp.accounts.models import SetupLink, digest_of


@transaction.atomic
def set_up(request: HttpRequest, secret: str) -> HttpResponse:
    """Create the first account, an administrator, and sign it in."""
    link = SetupLink.objects.select_for_update().filter(digest=digest_of(secret)).first()
    if link is None:
        return render(request, "accounts/link_used.html", status=404)
    form = UserCreationForm[User](request.POST or None)
    if not form.is_valid():
        return render(request, "accounts/setup.html", {"form": form})
    form.instance.is_staff = form.instance.is_superuser = True
    login(request, form.save(), "django.contrib.auth.backends.ModelBackend")
    link.delete()
    return redirect("library")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Says what to do next, where Django's own page speaks to programmers."""
    if _is_signing_out(request) and not request.user.is_authenticated:
        return redirect("login")
    other_site = reason.startswith(("Origin", "Referer"))
    return refuse_form(request, "other_site" if other_site else "out_of_date", status=403)


def refuse_form(request: HttpRequest, cause: str, status: int) -> HttpResponse:
    back = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(back, {request.get_host()}):
        back = "/"
    context = {"cause": cause, "back": back, "signing_out": _is_signing_out(request)}
    return render(request, "accounts/form_refused.html", context, status=status)


def _is_signing_out(request: HttpRequest) -> bool:
    return request.resolver_match is not None and request.resolver_match.url_name == "logout"
