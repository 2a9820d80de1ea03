import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.db import models
from django.utils import timezone

from webapp.ownership import Owned

_SHOWN_CHARACTERS = 10


def digest_of(secret: str) -> str:
    """Secrets here are long and random, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(secret.encode()).hexdigest()


class Token(Owned):
    """An API token. Its secret is shown once and never stored."""

    name = models.CharField(max_length=100)
    prefix = models.CharField(max_length=_SHOWN_CHARACTERS, editable=False)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    last_used_at = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.prefix}…)"

    @classmethod
    def issue(cls, owner: Any, name: str) -> tuple["Token", str]:
        secret = f"sc_{secrets.token_urlsafe(32)}"
        prefix, digest = secret[:_SHOWN_CHARACTERS], digest_of(secret)
        return cls.objects.create(owner=owner, name=name, prefix=prefix, digest=digest), secret

    @classmethod
    def find(cls, secret: str) -> "Token | None":
        usable = cls.objects.select_related("owner").filter(owner__is_active=True)
        token: Token | None = usable.filter(digest=digest_of(secret)).first()
        now = timezone.now()
        # At most one write a minute, however hard a script polls.
        if token and (not token.last_used_at or now - token.last_used_at > timedelta(minutes=1)):
            cls.objects.filter(pk=token.pk).update(last_used_at=now)
        return token


class SetupLink(models.Model):
    """The right to create the first account. Using it deletes it."""

    digest = models.CharField(max_length=64, unique=True)

    def __str__(self) -> str:
        return "Set-up link"
