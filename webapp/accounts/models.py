import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.conf import settings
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
    read_only = models.BooleanField(default=False)
    expires_at = models.DateTimeField(null=True, blank=True)
    last_used_at = models.DateTimeField(null=True, editable=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.prefix}…)"

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @classmethod
    def issue(cls, owner: Any, **fields: Any) -> tuple["Token", str]:
        secret = f"sc_{secrets.token_urlsafe(32)}"
        prefix, digest = secret[:_SHOWN_CHARACTERS], digest_of(secret)
        return cls.objects.create(owner=owner, prefix=prefix, digest=digest, **fields), secret

    @classmethod
    def usable(cls) -> models.QuerySet["Token"]:
        return cls.objects.filter(owner__is_active=True).exclude(expires_at__lte=timezone.now())

    @classmethod
    def find(cls, secret: str) -> "Token | None":
        token = cls.usable().select_related("owner").filter(digest=digest_of(secret)).first()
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


class Allowance(models.Model):
    """One user's limits. An empty one falls back on the site's."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE)
    storage_bytes = models.PositiveBigIntegerField(null=True, blank=True)
    queued_jobs = models.PositiveIntegerField(null=True, blank=True)
    deployments = models.PositiveIntegerField(null=True, blank=True, help_text="That run at once.")

    def __str__(self) -> str:
        return "Limits"
