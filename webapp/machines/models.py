from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone

# A machine reports every two seconds, and so does the worker that keeps the head.
SILENT_SECONDS = 10


def is_recent(moment: datetime | None) -> bool:
    return moment is not None and timezone.now() - moment < timedelta(seconds=SILENT_SECONDS)


class MachineState(models.TextChoices):
    WAITING = "waiting"
    ONLINE = "online"
    OFFLINE = "offline"


class Machine(models.Model):
    """It belongs to the site. The secret in its join line is shown once and never stored."""

    name = models.CharField(max_length=63, unique=True)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
    joined_at = models.DateTimeField(null=True, help_text="When it was first online.")
    last_seen_at = models.DateTimeField(null=True)
    holder = models.CharField(max_length=100, help_text="Which computer runs its line.")
    node = models.CharField(max_length=100, help_text="The name of its node in Ray.")
    is_member = models.BooleanField(default=False, help_text="Whether Ray has that node alive.")
    activity = models.CharField(max_length=200, help_text="What it does on its way to joining.")
    problem = models.TextField(help_text="Why it cannot join, in its own words.")

    address = models.CharField(max_length=45)
    processor = models.CharField(max_length=200)
    cores = models.PositiveIntegerField(null=True)
    memory_bytes = models.PositiveBigIntegerField(
        null=True, help_text="What stages may have there, those that run now included."
    )
    free_memory_bytes = models.PositiveBigIntegerField(null=True, help_text="What they leave.")
    runtimes = models.JSONField(default=list)

    bandwidth_mbps = models.FloatField(null=True)
    latency_ms = models.FloatField(null=True)
    measured_at = models.DateTimeField(null=True)
    is_measuring = models.BooleanField(default=False, help_text="Its link is to be measured again.")

    class Meta:
        ordering = ("name",)

    def __str__(self) -> str:
        return self.name

    @property
    def state(self) -> str:
        if self.is_member and is_recent(self.last_seen_at):
            return MachineState.ONLINE
        return MachineState.OFFLINE if self.joined_at else MachineState.WAITING


class Listener(models.Model):
    """One row: where to listen for machines, and how the worker that does so fares."""

    chosen = models.CharField(max_length=300, help_text="The address from an administrator.")
    fixed = models.CharField(max_length=300, help_text="The address from a worker's settings.")
    fixed_at = models.DateTimeField(null=True)
    kept = models.CharField(max_length=300, help_text="The address that a worker has taken on.")
    kept_at = models.DateTimeField(null=True)
    is_ready = models.BooleanField(default=False)
    problem = models.TextField()

    def __str__(self) -> str:
        return "Where machines join"

    @classmethod
    def current(cls) -> "Listener":
        return cls.objects.filter(pk=1).first() or cls(pk=1)

    @classmethod
    def change(cls, **fields: object) -> None:
        cls.objects.update_or_create(pk=1, defaults=fields)
