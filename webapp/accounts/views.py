from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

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
