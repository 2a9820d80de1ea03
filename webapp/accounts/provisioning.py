"""Accounts and tokens made by whoever runs the server."""

import secrets

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.urls import reverse

from partitioner.errors import StagecutError
from webapp.accounts.models import SetupLink, Token, digest_of


def first_account_path(admin_password: str | None) -> str | None:
    """The path of a new one-time link, while the site has no administrator."""
    if admin_password and not User.objects.filter(username="admin").exists():
        User.objects.create_superuser("admin", password=admin_password)
    SetupLink.objects.all().delete()
    if User.objects.filter(is_superuser=True).exists():
        return None
    secret = secrets.token_urlsafe(24)
    SetupLink.objects.create(digest=digest_of(secret))
    return reverse("setup", args=[secret])


def issue_token(username: str, create_user: bool) -> str:
    user = User.objects.filter(username=username).first()
    if user is None and not create_user:
        raise StagecutError(
            "unknown_user", f"There is no user '{username}'. Add --create-user to create one."
        )
    if user is None:
        user = User(username=username)
        user.set_unusable_password()
        try:
            user.full_clean()
        except ValidationError as error:
            raise StagecutError("invalid_parameter", " ".join(error.messages)) from None
        user.save()
    return Token.issue(user, name="command line")[1]
